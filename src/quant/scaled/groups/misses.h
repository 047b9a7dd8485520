/* Rounds weights under a line, and fits a better line to their levels by least squares.
 *
 * A miss is a weight's position less its level. Sums of misses neither overflow nor cancel, and
 * they give the error of any nearby line, so a fit is judged as it will be stored. */
#pragma once

#include "quant/scaled/groups/lines.h"
#include "quant/scaled/groups/window.h"

typedef struct {
    Floats misses_squared, products, levels_squared;
    Floats misses, levels, count; /* only for affine levels */
} ErrorSums;

/* How a line differs from the tried one: by a share of its scale, and a number of its steps. */
typedef struct {
    Floats growth, shift;
} ScaleChange;

/* A line, ready to place weights. */
typedef struct {
    Floats offset, inverse, low, high;
} Positioner;

/* How many of the search's steps make a scale. */
INLINE float steps_in_scale(Levels levels)
{
    return levels == LEVELS_LLM_INT8 ? LLM_INT8_MAX : levels == LEVELS_FP4 ? 12 : 1;
}

INLINE Floats level_near(Levels levels, Floats position, Floats low, Floats high)
{
    switch (levels) {
    case LEVELS_NF4:
        return look_up(nf4_levels, near_nf4_code(position));
    case LEVELS_FP4:
        return nearest_fp4_twelfths(position);
    case LEVELS_FP8:
        return nearest_e4m3(position);
    default:
        return nearest_integer(clamp(position, low, high));
    }
}

INLINE Positioner placing_of(Levels levels, const GroupSpec *spec, GroupScales lines)
{
    Floats low = levels == LEVELS_SYMMETRIC    ? splat(-middle_code(spec))
                 : levels == LEVELS_ZERO_POINT ? -lines.offset
                 : levels == LEVELS_LLM_INT8   ? splat(-LLM_INT8_MAX)
                                               : splat(0);
    Floats high = levels == LEVELS_LLM_INT8 ? -low : low + top_code(spec);
    return (Positioner){lines.offset, steps_in_scale(levels) / lines.scale, low, high};
}

/* The sums of one weight. */
INLINE ErrorSums miss_between(Floats position, Floats level)
{
    Floats miss = position - level;
    return (ErrorSums){miss * miss, miss * level, level * level, miss, level, splat(1)};
}

INLINE ErrorSums miss_of(Levels levels, Positioner placing, Floats weight)
{
    Floats position =
        (levels == LEVELS_AFFINE ? weight - placing.offset : weight) * placing.inverse;
    return miss_between(position, level_near(levels, position, placing.low, placing.high));
}

INLINE ErrorSums add_sums(Levels levels, ErrorSums sums, Floats times, ErrorSums more)
{
    sums.misses_squared += times * more.misses_squared;
    sums.products += times * more.products;
    sums.levels_squared += times * more.levels_squared;
    if (levels == LEVELS_AFFINE) {
        sums.misses += times * more.misses;
        sums.levels += times * more.levels;
        sums.count += times * more.count;
    }
    return sums;
}

/* In one loop, the chain from weight to sum is too long for a processor to overlap. */
INLINE ErrorSums add_nf4_misses(Floats inverse, const Floats *weights, size_t count, ErrorSums sums)
{
    Ints codes[WINDOW];
    for (size_t i = 0; i < count; i++)
        codes[i] = near_nf4_code(weights[i] * inverse);
    for (size_t i = 0; i < count; i++)
        sums = add_sums(LEVELS_NF4, sums, splat(1),
                        miss_between(weights[i] * inverse, look_up(nf4_levels, codes[i])));
    return sums;
}

/* For at most a window of weights. */
INLINE ErrorSums add_misses(Levels levels, Positioner placing, const Floats *weights, size_t count,
                            ErrorSums sums)
{
    if (levels == LEVELS_NF4)
        return add_nf4_misses(placing.inverse, weights, count, sums);
    Floats total = sums.count + (float)count;
    for (size_t i = 0; i < count; i++)
        sums = add_sums(levels, sums, splat(1), miss_of(levels, placing, weights[i]));
    sums.count = total;
    return sums;
}

/* The sum of squared misses under the changed line, if each weight keeps its level. */
INLINE Floats misses_after(Levels levels, ErrorSums sums, ScaleChange change)
{
    Floats error = sums.misses_squared +
                   change.growth * (change.growth * sums.levels_squared - 2 * sums.products);
    if (levels != LEVELS_AFFINE)
        return error;
    Floats left = sums.misses - change.growth * sums.levels;
    return error + change.shift * (change.shift * sums.count - 2 * left);
}

INLINE GroupScales refit(Levels levels, const GroupSpec *spec, GroupScales tried, ErrorSums sums,
                         ScaleChange *change)
{
    Floats variance = sums.levels_squared, covariance = sums.products;
    Floats per_count = levels == LEVELS_AFFINE ? 1 / sums.count : splat(0),
           inverse = 1 / tried.scale;
    if (levels == LEVELS_AFFINE) {
        variance -= sums.levels * per_count * sums.levels;
        covariance -= sums.levels * per_count * sums.misses;
    }
    /* If all the levels are equal, the variance is only rounding noise. */
    Ints sloped = variance > sums.levels_squared * 0x1p-12F;
    Floats growth = (Floats)((Ints)(covariance / greater(variance, splat(0x1p-20F))) & sloped);

    GroupScales fit = {stored_scale(spec, tried.scale + tried.scale * growth), tried.offset};
    change->growth = (fit.scale - tried.scale) * inverse;
    if (levels == LEVELS_AFFINE) {
        Floats left = sums.misses - change->growth * sums.levels;
        fit.offset = stored_offset(spec, tried.offset + tried.scale * per_count * left);
    }
    change->shift = (fit.offset - tried.offset) * inverse;
    return fit;
}
