#include "nn/tokenizer/bpe.h"

typedef struct {
    uint32_t length;   /* in bytes; 0 once the symbol is merged into the one before it */
    uint32_t previous; /* where that one starts */
} BpeSymbol;

/* A pair of neighbours. It is stale once the two symbols at `start` have another length. */
typedef struct {
    float rank;
    uint32_t start, length;
} BpeBigram;

void bpe_merger_init(BpeMerger *merger, MergeRank *rank, void *context)
{
    *merger = (BpeMerger){.rank = rank,
                          .context = context,
                          .symbols = g_array_new(FALSE, FALSE, sizeof(BpeSymbol)),
                          .heap = g_array_new(FALSE, FALSE, sizeof(BpeBigram))};
}

void bpe_merger_clear(BpeMerger *merger)
{
    g_array_unref(merger->symbols);
    g_array_unref(merger->heap);
}

static bool precedes(BpeBigram a, BpeBigram b)
{
    return a.rank < b.rank || (a.rank == b.rank && a.start < b.start);
}

static void heap_push(GArray *heap, BpeBigram pair)
{
    size_t place = heap->len;
    BpeBigram *pairs = &g_array_index(g_array_append_val(heap, pair), BpeBigram, 0);
    for (; place > 0 && precedes(pair, pairs[(place - 1) / 2]); place = (place - 1) / 2)
        pairs[place] = pairs[(place - 1) / 2];
    pairs[place] = pair;
}

static BpeBigram heap_pop(GArray *heap)
{
    BpeBigram *pairs = &g_array_index(heap, BpeBigram, 0);
    size_t count = heap->len - 1, place = 0;
    BpeBigram first = pairs[0], last = pairs[count];
    for (size_t child = 1; child < count; place = child, child = 2 * child + 1) {
        child += child + 1 < count && precedes(pairs[child + 1], pairs[child]);
        if (!precedes(pairs[child], last))
            break;
        pairs[place] = pairs[child];
    }
    pairs[place] = last;
    g_array_set_size(heap, (guint)count);
    return first;
}

static BpeSymbol *symbol_at(const BpeMerger *merger, size_t start)
{
    return &g_array_index(merger->symbols, BpeSymbol, start);
}

/* The length of the symbol at `start` and the next together, or 0 if there are not two. */
static uint32_t pair_length(const BpeMerger *merger, uint32_t start)
{
    uint32_t left = symbol_at(merger, start)->length;
    if (left == 0 || start + left == merger->word.length)
        return 0;
    return left + symbol_at(merger, start + left)->length;
}

static void push_pair_at(BpeMerger *merger, uint32_t start)
{
    BpeBigram pair = {.start = start, .length = pair_length(merger, start)};
    GgufString text = {merger->word.text + start, pair.length};
    if (pair.length &&
        merger->rank(merger->context, text, symbol_at(merger, start)->length, &pair.rank))
        heap_push(merger->heap, pair);
}

static void merge(BpeMerger *merger, BpeBigram pair)
{
    BpeSymbol *left = symbol_at(merger, pair.start);
    symbol_at(merger, pair.start + left->length)->length = 0;
    left->length = pair.length;
    if (pair.start + pair.length < merger->word.length)
        symbol_at(merger, pair.start + pair.length)->previous = pair.start;
    if (pair.start > 0)
        push_pair_at(merger, left->previous);
    push_pair_at(merger, pair.start);
}

void bpe_merger_run(BpeMerger *merger, GgufString word)
{
    merger->word = word;
    g_array_set_size(merger->symbols, (guint)word.length);
    for (uint32_t start = 0, previous = 0; start < word.length;) {
        size_t length = (size_t)g_utf8_skip[(unsigned char)word.text[start]];
        *symbol_at(merger, start) =
            (BpeSymbol){(uint32_t)MIN(length, word.length - start), previous};
        if (start > 0)
            push_pair_at(merger, previous);
        previous = start;
        start += symbol_at(merger, start)->length;
    }
    while (merger->heap->len > 0) {
        BpeBigram pair = heap_pop(merger->heap);
        if (pair_length(merger, pair.start) == pair.length)
            merge(merger, pair);
    }
}

GgufString bpe_merger_symbol(const BpeMerger *merger, size_t start)
{
    return (GgufString){merger->word.text + start, symbol_at(merger, start)->length};
}
