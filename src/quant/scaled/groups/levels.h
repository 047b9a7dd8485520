/* The level nearest to a position, which is a weight in units of its scale. */
#pragma once

#include "quant/scaled/bnb_levels.h"
#include "quant/scaled/group_spec.h"
#include "quant/simd/float8.h"

#define LLM_INT8_MAX 127.0F

/* Calls a function with its first argument as a constant, so that each kind gets its own loop. */
#define WITH_LEVELS(levels, function, ...)                                                         \
    switch (levels) {                                                                              \
    case LEVELS_SYMMETRIC:                                                                         \
        function(LEVELS_SYMMETRIC, __VA_ARGS__);                                                   \
        break;                                                                                     \
    case LEVELS_ZERO_POINT:                                                                        \
        function(LEVELS_ZERO_POINT, __VA_ARGS__);                                                  \
        break;                                                                                     \
    case LEVELS_AFFINE:                                                                            \
        function(LEVELS_AFFINE, __VA_ARGS__);                                                      \
        break;                                                                                     \
    case LEVELS_NF4:                                                                               \
        function(LEVELS_NF4, __VA_ARGS__);                                                         \
        break;                                                                                     \
    case LEVELS_FP4:                                                                               \
        function(LEVELS_FP4, __VA_ARGS__);                                                         \
        break;                                                                                     \
    case LEVELS_LLM_INT8:                                                                          \
        function(LEVELS_LLM_INT8, __VA_ARGS__);                                                    \
        break;                                                                                     \
    default:                                                                                       \
        function(LEVELS_FP8, __VA_ARGS__);                                                         \
    }

INLINE Floats load_floats(const float *values)
{
    Floats vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

/* The lanes beyond `count` are zero. */
INLINE Floats load_lanes(const float *values, size_t count)
{
    if (count == LANES)
        return load_floats(values);
    Floats vector = {0};
    memcpy(&vector, values, count * sizeof(float));
    return vector;
}

INLINE void store_lanes(float *values, size_t count, Floats vector)
{
    if (count == LANES)
        memcpy(values, &vector, sizeof vector);
    else
        memcpy(values, &vector, count * sizeof(float));
}

INLINE Floats with_sign(Floats size, Floats signs)
{
    return (Floats)((Ints)size | ((Ints)signs & ~MAGNITUDE_BITS));
}

/* 2^(bits - 1) and 2^bits - 1. */
INLINE float middle_code(const GroupSpec *spec)
{
    return (float)(1 << (spec->bits - 1));
}

INLINE float top_code(const GroupSpec *spec)
{
    return (float)((1 << spec->bits) - 1);
}

/* As roundf, for magnitudes below 2^22. Adding a whole half would carry 0.49999997 up. */
INLINE Ints round_away(Floats values)
{
    return to_ints(values + with_sign(splat(0x1.fffffep-2F), values));
}

/* For the search: close to a tie it may take the other neighbour. The fraction is a position's
 * place among the codes, less 7, and stays by the outermost code up to a magnitude of 1.8. */
INLINE Ints near_nf4_code(Floats position)
{
    Floats slope = greater(position * (8 / 0.381F), position * (7 / 0.381F));
    Floats place = slope / (position * position + 0.6363F / 0.381F);
    return (Ints)(place + (0x1.8p23F + 7)); /* in the low bits */
}

/* The curve takes midpoint k to between k and k + 1, which leaves one comparison. Ties go down, as
 * in bitsandbytes. */
INLINE Ints nf4_code(Floats position, const float midpoints[16])
{
    position = clamp(position, splat(-1), splat(1));
    Ints below = to_ints(position * 12.2F + 7 + magnitude(position) * (0.5F - 4.5F * position));
    return below - (position > look_up(midpoints, below));
}

INLINE void nf4_midpoints(float midpoints[16])
{
    for (size_t code = 0; code < 15; code++)
        midpoints[code] = (nf4_levels[code] + nf4_levels[code + 1]) / 2;
    midpoints[15] = 1;
}

/* In twelfths, FP4's magnitudes from 2 to 12 are the floats with one bit of fraction. */
INLINE Floats nearest_large_fp4(Floats twelfths)
{
    return (Floats)(((Ints)clamp(twelfths, splat(2), splat(12)) + (1 << 21)) & -(1 << 22));
}

INLINE Floats nearest_fp4_twelfths(Floats twelfths)
{
    Floats size = magnitude(twelfths);
    Floats small = (Floats)((size > 0.03125F) & (Ints)splat(0.0625F));
    return with_sign(pick(size > 1.03125F, nearest_large_fp4(size), small), twelfths);
}

INLINE Ints fp4_code(Floats position)
{
    Floats size = magnitude(position) * 12;
    /* 2, 3, 4, 6, 8 and 12 have codes 6, 7, 4, 5, 2 and 3. */
    Ints large = ((Ints)nearest_large_fp4(size) >> 22 & 7) ^ 6;
    Ints code = pick_ints(size > 1.03125F, large, (size > 0.03125F) & 1);
    return code | ((position < 0) & (code != 0) & 8);
}
