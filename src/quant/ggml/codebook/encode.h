/* The encoder of every codebook type, a block in each lane.
 *
 * Each sub-block is rounded to its nearest vectors under several scales. With weights w, costs c
 * and those levels l, the cost under any scale s is a parabola:
 *
 *     sum c (w - s l)^2  =  sum c w^2  -  s (2 sum c w l  -  s sum c l^2)
 *
 * So from those few roundings, many values of d and all their multiples can be judged without
 * rounding again. */
#pragma once

#include "quant/ggml/codebook/nearest.h"
#include "quant/ggml/encode.h"

/* Where a start puts a sub-block's typical size, as a share of CodebookLayout.landing. */
static const float book_starts[] = {0.82F, 0.94F, 1.06F, 1.2F};
enum { BOOK_STARTS = LENGTH(book_starts), D_TRIES = 8 };

/* Values of d are tried from this share of the one that just reaches the greatest scale, upwards.
 */
#define MIN_D_SHARE 0.92F
#define D_SPACING 0.03F

/* Sums over a sub-block's levels, weighted by cost. */
typedef struct {
    Floats products, squares;
} Parabola;

typedef struct {
    const Codebook *book;
    size_t sub_count;
    BlockTile
        tile; /* once the signs are chosen, a weight is negative only where its sign is wrong */
    Ints signs[SUPER_BLOCK / OCTET], patterns[SUPER_BLOCK / SHORT_VECTOR];
    Parabola starts[MAX_SUB_BLOCKS][BOOK_STARTS];
    Floats d, odds[MAX_SUB_BLOCKS];
} CodebookSearch;

/* The cost of storing zeros, less that of these levels under a scale. */
INLINE Floats parabola_saving(Parabola parabola, Floats scale)
{
    return scale * (2 * parabola.products - scale * parabola.squares);
}

static inline void take_signs(CodebookSearch *search)
{
    const Ints even = {0};
    for (size_t octet = 0; octet < SUPER_BLOCK / OCTET; octet++) {
        Floats *weights = search->tile.weights + octet * OCTET;
        search->signs[octet] = choose_signs(weights, search->tile.costs + octet * OCTET, OCTET,
                                            search->book->layout.even_signs ? &even : NULL);
        for (size_t i = 0; i < OCTET; i++)
            weights[i] = with_sign(weights[i], search->signs[octet], i);
    }
}

/* Leaves the patterns in the search. */
static inline Parabola round_sub_block(CodebookSearch *search, size_t k, Floats inverse)
{
    const Codebook *book = search->book;
    size_t length = book->length, count = book->layout.sub_length / length;
    Parabola sums = {{0}, {0}};
    for (size_t vector = k * count; vector < (k + 1) * count; vector++) {
        const Floats *weights = search->tile.weights + vector * length;
        const Floats *costs = search->tile.costs + vector * length;
        Floats targets[OCTET];
        for (size_t i = 0; i < length; i++)
            targets[i] = weights[i] * inverse;
        Ints pattern = search->patterns[vector] = nearest_pattern(book, targets, costs);
        for (size_t i = 0; i < length; i++) {
            Floats level = look_up(book->levels, pattern_place(pattern, length, i));
            sums.products += costs[i] * level * weights[i];
            sums.squares += costs[i] * level * level;
        }
    }
    Floats share = search->tile.has_importance ? search->tile.shares[k] : splat(1);
    return (Parabola){share * sums.products, share * sums.squares};
}

/* Returns the scale that the sub-block would choose by itself. */
static inline Floats try_starts(CodebookSearch *search, size_t k)
{
    const CodebookLayout *layout = &search->book->layout;
    size_t first = k * layout->sub_length;
    Floats size =
        typical_size(search->tile.weights + first, search->tile.costs + first, layout->sub_length);
    Floats inverse = quotient(splat(layout->landing), size);
    ScaleFit best = {{0}, {0}};
    for (size_t i = 0; i < BOOK_STARTS; i++) {
        Parabola sums = search->starts[k][i] = round_sub_block(search, k, inverse * book_starts[i]);
        Floats scale = sums.products / sums.squares, saving = scale * sums.products;
        best.scale = pick(saving > best.saving, scale, best.scale);
        best.saving = greater(saving, best.saving);
    }
    return best.scale;
}

/* Gives each sub-block its best multiple of d, and returns what the multiples save. */
static inline Floats judge_d(const CodebookSearch *search, Floats d, Floats *odds)
{
    Floats total = {0}, inverse = quotient(splat(1), d);
    for (size_t k = 0; k < search->sub_count; k++) {
        Floats most = splat(-FLT_MAX);
        odds[k] = splat(1);
        for (size_t i = 0; i < BOOK_STARTS; i++) {
            Parabola sums = search->starts[k][i];
            Floats odd = nearest_odd(sums.products / sums.squares * inverse);
            Floats saving = parabola_saving(sums, d * odd);
            odds[k] = pick(saving > most, odd, odds[k]);
            most = greater(saving, most);
        }
        total += most;
    }
    return total;
}

/* A block that would do better as zeros gets d = 0. */
static inline void choose_d(CodebookSearch *search, Floats greatest_scale)
{
    Floats most = {0}, best = {0};
    for (size_t i = 0; i < D_TRIES; i++) {
        float share = (MIN_D_SHARE + D_SPACING * (float)i) / MAX_ODD_MULTIPLE;
        Floats d = covering_half(greatest_scale * share);
        Floats saving = judge_d(search, d, search->odds);
        best = pick(saving > most, d, best);
        most = greater(saving, most);
    }
    search->d = best;
    judge_d(search, best, search->odds);
}

static inline void search_block(CodebookSearch *search)
{
    take_signs(search);
    Floats greatest_scale = {0};
    for (size_t k = 0; k < search->sub_count; k++)
        greatest_scale = greater(greatest_scale, try_starts(search, k));
    choose_d(search, greatest_scale);

    Parabola whole = {{0}, {0}};
    for (size_t k = 0; k < search->sub_count; k++) {
        Floats odd = search->odds[k];
        Parabola sums = round_sub_block(search, k, quotient(splat(1), search->d * odd));
        whole.products += odd * sums.products;
        whole.squares += odd * odd * sums.squares;
    }
    Floats refitted = nearest_half(whole.products / whole.squares);
    search->d = pick(refitted > 0, refitted, search->d);
}

static inline void store_lane(const CodebookSearch *search, size_t lane, uint8_t *block)
{
    const Codebook *book = search->book;
    uint16_t d = to_halves(search->d)[lane];
    CodebookFields fields = {.d = {{(uint8_t)d, (uint8_t)(d >> 8)}}};
    for (size_t k = 0; k < search->sub_count; k++)
        fields.multiples[k] = (uint8_t)(search->odds[k][lane] / 2);
    for (size_t i = 0; i < SUPER_BLOCK / OCTET; i++)
        fields.signs[i] = (uint8_t)search->signs[i][lane];
    for (size_t i = 0; i * book->length < SUPER_BLOCK; i++)
        fields.indices[i] = book->indices[search->patterns[i][lane]];
    book->layout.pack(&fields, block);
}

static inline void codebook_encode(const Type *type, const WeightRows *matrix, uint8_t *blocks)
{
    CodebookSearch search = {.book = codebook_of(type)};
    const BlockRecipe recipe = {SUPER_BLOCK, search.book->layout.sub_length,
                                .grid = {.kind = GRID_INTEGERS}};
    size_t total = matrix->rows * (matrix->columns / SUPER_BLOCK);
    search.sub_count = SUPER_BLOCK / recipe.sub_length;
    memset(blocks, 0, total * type->block_bytes);
    for (size_t first = 0; first < total; first += LANES) {
        prepare_tile(&recipe, matrix, first, &search.tile);
        search_block(&search);
        for (size_t lane = 0; lane < LANES && first + lane < total; lane++)
            store_lane(&search, lane, blocks + (first + lane) * type->block_bytes);
    }
}
