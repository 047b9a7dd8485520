/* Byte-pair merging: from single characters, joins the pair of neighbours that ranks lowest, the
 * leftmost among equals, until none can join. It takes n log n steps. */
#pragma once

#include "container/gguf/metadata.h"

/* Whether two neighbours can join, and at what rank. The first `cut` bytes are the left one. */
typedef bool MergeRank(void *context, GgufString pair, size_t cut, float *rank);

typedef struct {
    MergeRank *rank;
    void *context;
    GgufString word;
    GArray *pieces; /* by the byte that each starts at */
    GArray *heap;
} BpeMerger;

void bpe_merger_init(BpeMerger *merger, MergeRank *rank, void *context);
void bpe_merger_clear(BpeMerger *merger);

/* The word is UTF-8, and is borrowed until the next call. */
void bpe_merger_run(BpeMerger *merger, GgufString word);
/* The piece that starts at this byte: 0, or the end of another. */
GgufString bpe_merger_piece(const BpeMerger *merger, size_t start);
