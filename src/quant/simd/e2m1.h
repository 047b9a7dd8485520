/* E2M1, the 4-bit float of MXFP4 and NVFP4.
 *
 * A file holds its sign in bit 3 and its magnitude below. Everywhere else a code is a level's rank,
 * as on every other grid, so that neighbouring codes are neighbouring levels. */
#pragma once

#include "quant/simd/lanes.h"

#define E2M1_MAX 6.0F
enum { E2M1_ZERO = 7 }; /* its rank */

/* By rank. There are only 15. */
static const float e2m1_levels[16] = {-6,   -4, -3,   -2, -1.5F, -1, -0.5F, 0,
                                      0.5F, 1,  1.5F, 2,  3,     4,  6};

/* Twice the levels, by a file's bits. */
static const float e2m1_doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* Ties to even. It saturates. */
INLINE Floats nearest_e2m1(Floats values)
{
    values = clamp(values, splat(-E2M1_MAX), splat(E2M1_MAX));
    /* The last bit of the sum is worth half of the value's power of two. */
    Floats large = greater(power_below(values), splat(1)) * 0x1.8p22F;
    return values + large - large;
}

INLINE Ints e2m1_rank(Floats levels)
{
    Floats size = magnitude(levels);
    Ints away = to_ints(lesser(lesser(2 * size, size + 2), size * 0.5F + 4));
    return E2M1_ZERO + pick_ints(levels < 0, -away, away);
}

/* A file's bits for a rank. */
INLINE Ints e2m1_bits(Ints ranks)
{
    return pick_ints(ranks < E2M1_ZERO, 15 - ranks, ranks - E2M1_ZERO);
}

/* The rank for a file's bits. */
INLINE Ints e2m1_from_bits(Ints bits)
{
    return pick_ints(bits > 7, 15 - bits, bits + E2M1_ZERO);
}
