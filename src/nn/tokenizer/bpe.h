/* Byte-pair encoding (Sennrich, Haddow and Birch 2016). A word starts with a symbol for each
 * character, and then
 *
 *     while some neighbours (a, b) have a rank:
 *         merge the pair with the lowest rank, the leftmost among equals, into the symbol ab
 *
 * The symbols form a linked list, and the pairs a binary heap. A merge pushes the two new pairs,
 * and leaves the stale ones to be skipped when popped, so n characters take O(n log n) steps. */
#pragma once

#include "container/gguf/metadata.h"

/* Whether two neighbours can merge, and at what rank. The first `cut` bytes are the left symbol. */
typedef bool MergeRank(void *context, GgufString pair, size_t cut, float *rank);

typedef struct {
    MergeRank *rank;
    void *context;
    GgufString word;
    GArray *symbols; /* by the byte that each starts at */
    GArray *heap;
} BpeMerger;

void bpe_merger_init(BpeMerger *merger, MergeRank *rank, void *context);
void bpe_merger_clear(BpeMerger *merger);

/* The word is UTF-8, and is borrowed until the next call. */
void bpe_merger_run(BpeMerger *merger, GgufString word);
/* The symbol that starts at byte `start`, which is 0 or the end of another symbol. */
GgufString bpe_merger_symbol(const BpeMerger *merger, size_t start);
