#include "nn/tokenizer/bpe.h"

typedef struct {
    uint32_t length; /* 0 once it is part of the one before it */
    uint32_t previous;
} Piece;

/* It is out of date once the two pieces at `start` have another length. */
typedef struct {
    float rank;
    uint32_t start, length;
} Pair;

void merger_init(Merger *merger, MergeRank *rank, void *context)
{
    *merger = (Merger){.rank = rank,
                       .context = context,
                       .pieces = g_array_new(FALSE, FALSE, sizeof(Piece)),
                       .heap = g_array_new(FALSE, FALSE, sizeof(Pair))};
}

void merger_clear(Merger *merger)
{
    g_array_unref(merger->pieces);
    g_array_unref(merger->heap);
}

static bool precedes(Pair a, Pair b)
{
    return a.rank < b.rank || (a.rank == b.rank && a.start < b.start);
}

static void push(GArray *heap, Pair pair)
{
    size_t place = heap->len;
    Pair *pairs = &g_array_index(g_array_append_val(heap, pair), Pair, 0);
    for (; place > 0 && precedes(pair, pairs[(place - 1) / 2]); place = (place - 1) / 2)
        pairs[place] = pairs[(place - 1) / 2];
    pairs[place] = pair;
}

static Pair pop(GArray *heap)
{
    Pair *pairs = &g_array_index(heap, Pair, 0);
    size_t count = heap->len - 1, place = 0;
    Pair first = pairs[0], last = pairs[count];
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

static Piece *piece_at(const Merger *merger, size_t start)
{
    return &g_array_index(merger->pieces, Piece, start);
}

/* Of the piece at `start` and the next together, or 0 if there are not two. */
static uint32_t pair_length(const Merger *merger, uint32_t start)
{
    uint32_t left = piece_at(merger, start)->length;
    if (left == 0 || start + left == merger->word.length)
        return 0;
    return left + piece_at(merger, start + left)->length;
}

static void offer(Merger *merger, uint32_t start)
{
    Pair pair = {.start = start, .length = pair_length(merger, start)};
    GgufString text = {merger->word.text + start, pair.length};
    if (pair.length &&
        merger->rank(merger->context, text, piece_at(merger, start)->length, &pair.rank))
        push(merger->heap, pair);
}

static void join(Merger *merger, Pair pair)
{
    Piece *left = piece_at(merger, pair.start);
    piece_at(merger, pair.start + left->length)->length = 0;
    left->length = pair.length;
    if (pair.start + pair.length < merger->word.length)
        piece_at(merger, pair.start + pair.length)->previous = pair.start;
    if (pair.start > 0)
        offer(merger, left->previous);
    offer(merger, pair.start);
}

void merger_run(Merger *merger, GgufString word)
{
    merger->word = word;
    g_array_set_size(merger->pieces, (guint)word.length);
    for (uint32_t start = 0, previous = 0; start < word.length;) {
        size_t length = (size_t)g_utf8_skip[(unsigned char)word.text[start]];
        *piece_at(merger, start) = (Piece){(uint32_t)MIN(length, word.length - start), previous};
        if (start > 0)
            offer(merger, previous);
        previous = start;
        start += piece_at(merger, start)->length;
    }
    while (merger->heap->len > 0) {
        Pair pair = pop(merger->heap);
        if (pair_length(merger, pair.start) == pair.length)
            join(merger, pair);
    }
}

GgufString merger_piece(const Merger *merger, size_t start)
{
    return (GgufString){merger->word.text + start, piece_at(merger, start)->length};
}
