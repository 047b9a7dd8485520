/* Finds signs, and the codebook's cheapest vector, for different weights in each lane.
 *
 * The search is exhaustive, yet takes about an operation for each vector. A vector's cost is the
 * sum of its halves', and those are few enough to list. Each lower half's cost carries its pattern
 * in its last bits, so the least among a family's partners also says which one it is. */
#pragma once

#include "quant/ggml/codebook/codebook.h"
#include "quant/ggml/recipe.h"

#include <float.h>

/* Keeps a cost that carries a pattern from being subnormal. */
#define MIN_ERROR 0x1p-80F
/* Of a typical size's square to the mean square. Codebooks lack vectors of high levels throughout.
 */
#define MIN_SQUARE_RATIO 1.7F
enum { QUARTER_ROOM = 16 }; /* above any quarter's pattern */

/* A bit for each negative weight. Where `parity` is not NULL, their number is made even or odd as
 * it is, by giving the wrong sign to the weight that minds least. */
INLINE Ints choose_signs(const Floats *weights, const Floats *costs, size_t count,
                         const Ints *parity)
{
    Ints signs = {0}, wrong = parity ? -*parity : signs, cheapest = splat_int(1);
    Floats least = splat(FLT_MAX);
    for (size_t i = 0; i < count; i++) {
        Floats harm = costs[i] * magnitude(weights[i]);
        signs |= (weights[i] < 0) & 1 << i;
        wrong ^= weights[i] < 0;
        cheapest = pick_ints(harm < least, splat_int(1 << i), cheapest);
        least = lesser(harm, least);
    }
    return parity ? signs ^ (cheapest & wrong) : signs;
}

/* Negated where bit i of the signs is set. */
INLINE Floats with_sign(Floats values, Ints signs, size_t i)
{
    return (Floats)((Words)values ^ (Words)signs >> (uint32_t)i << 31);
}

/* The place of element i's level. */
INLINE Ints pattern_place(Ints pattern, size_t length, size_t i)
{
    return pattern >> (int)i * pattern_bits(length) & ((1 << pattern_bits(length)) - 1);
}

/* A size that is a sub-block's peak where one large weight outweighs the rest, and under twice
 * its root mean square where none does. */
INLINE Floats typical_size(const Floats *weights, const Floats *costs, size_t count)
{
    Floats plain = {0}, squares = {0}, fourths = {0};
    for (size_t i = 0; i < count; i++) {
        Floats square = weights[i] * weights[i], costed = costs[i] * square;
        plain += square;
        squares += costed;
        fourths += costed * square;
    }
    return square_root(
        greater(quotient(fourths, squares), plain * (MIN_SQUARE_RATIO / (float)count)));
}

/* The odd multiple that is nearest to a ratio of a scale to d. */
INLINE Floats nearest_odd(Floats ratio)
{
    return 2 * nearest_integer(clamp(ratio, splat(1), splat(MAX_ODD_MULTIPLE)) * 0.5F - 0.5F) + 1;
}

INLINE Floats level_cost(const Codebook *book, size_t place, Floats target, Floats cost)
{
    Floats error = target - book->levels[place];
    return cost * error * error + MIN_ERROR;
}

/* A quarter of a vector is two elements of three levels, or one of eight. */
INLINE size_t quarter_count(size_t length)
{
    return length == OCTET ? 9 : 8;
}

INLINE size_t quarter_pattern(size_t length, size_t number)
{
    return length == OCTET ? number / 3 * 4 + number % 3 : number;
}

INLINE void list_quarter(const Codebook *book, size_t length, const Floats *targets,
                         const Floats *costs, Floats *quarter)
{
    UNROLLED
    for (size_t n = 0; n < quarter_count(length); n++)
        quarter[quarter_pattern(length, n)] =
            length == OCTET ? level_cost(book, n % 3, targets[0], costs[0]) +
                                  level_cost(book, n / 3, targets[1], costs[1])
                            : level_cost(book, n, targets[0], costs[0]);
}

INLINE Floats cheapest_in_run(const uint16_t *run, const Floats *lowers)
{
    return lesser(lesser(lowers[run[0]], lowers[run[1]]), lesser(lowers[run[2]], lowers[run[3]]));
}

INLINE Ints nearest_of_length(const Codebook *book, size_t length, const Floats *targets,
                              const Floats *costs)
{
    size_t each = length / 4;
    int bits = (int)each * pattern_bits(length), half_mask = (1 << 2 * bits) - 1;
    Floats quarters[4][QUARTER_ROOM], lowers[HALF_ROOM + HALF_PATTERNS];
    for (size_t q = 0; q < 4; q++)
        list_quarter(book, length, targets + q * each, costs + q * each, quarters[q]);
    for (size_t n = 0; n < quarter_count(length); n++) {
        size_t second = quarter_pattern(length, n);
        UNROLLED
        for (size_t m = 0; m < quarter_count(length); m++) {
            size_t first = quarter_pattern(length, m), lower = second << bits | first;
            Ints cost = (Ints)(quarters[0][first] + quarters[1][second]);
            lowers[lower] = (Floats)((cost & ~half_mask) | (int32_t)lower);
        }
    }

    /* Whole costs carry the upper half's pattern likewise. */
    Floats least = splat(FLT_MAX), partner = {0};
    const uint16_t *run = book->partners;
    for (size_t f = 0; f < book->family_count; f++) {
        int32_t upper = book->families[f].upper;
        const uint16_t *end = run + (size_t)book->families[f].runs * PARTNER_RUN;
        Floats own = cheapest_in_run(run, lowers);
        for (run += PARTNER_RUN; run < end; run += PARTNER_RUN)
            own = lesser(own, cheapest_in_run(run, lowers));
        lowers[HALF_ROOM + f] = own;
        Floats sum = quarters[2][upper & ((1 << bits) - 1)] + quarters[3][upper >> bits] + own;
        Floats cost = (Floats)(((Ints)sum & ~half_mask) | upper);
        partner = pick(cost < least, own, partner);
        least = lesser(cost, least);
    }
    return ((Ints)least & half_mask) << 2 * bits | ((Ints)partner & half_mask);
}

/* The pattern of the vector with the least sum of costs times squared errors. */
static inline Ints nearest_pattern(const Codebook *book, const Floats *targets, const Floats *costs)
{
    return book->length == OCTET ? nearest_of_length(book, OCTET, targets, costs)
                                 : nearest_of_length(book, SHORT_VECTOR, targets, costs);
}
