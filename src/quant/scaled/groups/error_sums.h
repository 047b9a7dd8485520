/* Rounds weights under a scale and offset, and refits those to the levels by least squares.
 *
 * With positions p = (w - offset) / scale, levels l and errors e = p - l, growing the scale by a
 * share g and moving the offset by h scales leaves the squared error
 *
 *     sum (e - g l - h)^2,        least at g = cov(e, l) / var(l)
 *
 * Sums of e, l and their products neither overflow nor cancel, and they give that error for any g
 * and h, so a fit is judged as it will be stored. */
#pragma once

#include "quant/ggml/tile.h"
#include "quant/scaled/groups/groups.h"
#include "quant/scaled/groups/levels.h"

#include <sys/param.h>

enum { WINDOW = 128 };

/* Shows up to LANES groups of any length side by side, a part at a time. */
typedef struct {
    Groups groups;
    size_t start, length; /* of the part that is shown */
    Floats weights[WINDOW];
} GroupWindow;

static inline void window_open(GroupWindow *window, Groups groups)
{
    window->groups = groups;
    window->start = window->length = 0;
}

static inline void window_move(GroupWindow *window, size_t start)
{
    Groups groups = window->groups;
    if (window->length > 0 && window->start == start)
        return;
    window->start = start;
    window->length = MIN(WINDOW, groups.length - start);
    if (groups.count == LANES && window->length % 4 == 0) {
        tile_load_apart(groups.weights + start, groups.length, window->length, window->weights);
        return;
    }
    float gathered[LANES * WINDOW];
    size_t padded = roundup(window->length, 4);
    memset(gathered, 0, LANES * padded * sizeof(float));
    for (size_t lane = 0; lane < groups.count; lane++)
        memcpy(gathered + lane * padded, groups.weights + lane * groups.length + start,
               window->length * sizeof(float));
    tile_load(gathered, padded, window->weights);
}

typedef struct {
    Floats errors_squared, products, levels_squared;
    Floats errors, levels, count; /* only for affine levels */
} ErrorSums;

/* g and h above. */
typedef struct {
    Floats growth, shift;
} ScaleChange;

/* A scale and offset, ready to turn weights into positions. */
typedef struct {
    Floats offset, inverse, low, high;
} Positioner;

/* How many of the search's steps make a scale. */
INLINE float steps_in_scale(Levels levels)
{
    if (levels == LEVELS_LLM_INT8)
        return LLM_INT8_MAX;
    return levels == LEVELS_FP4 ? 12 : 1;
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

INLINE Positioner positioner_of(Levels levels, const GroupSpec *spec, GroupScales scales)
{
    Floats low = splat(0);
    if (levels == LEVELS_SYMMETRIC)
        low = splat(-middle_code(spec));
    else if (levels == LEVELS_ZERO_POINT)
        low = -scales.offset;
    else if (levels == LEVELS_LLM_INT8)
        low = splat(-LLM_INT8_MAX);
    Floats high = levels == LEVELS_LLM_INT8 ? -low : low + top_code(spec);
    return (Positioner){scales.offset, steps_in_scale(levels) / scales.scale, low, high};
}

/* The sums of one weight. */
INLINE ErrorSums error_between(Floats position, Floats level)
{
    Floats error = position - level;
    return (ErrorSums){error * error, error * level, level * level, error, level, splat(1)};
}

INLINE ErrorSums error_of(Levels levels, Positioner positioner, Floats weight)
{
    Floats position =
        (levels == LEVELS_AFFINE ? weight - positioner.offset : weight) * positioner.inverse;
    return error_between(position, level_near(levels, position, positioner.low, positioner.high));
}

INLINE ErrorSums add_sums(Levels levels, ErrorSums sums, Floats times, ErrorSums more)
{
    sums.errors_squared += times * more.errors_squared;
    sums.products += times * more.products;
    sums.levels_squared += times * more.levels_squared;
    if (levels == LEVELS_AFFINE) {
        sums.errors += times * more.errors;
        sums.levels += times * more.levels;
        sums.count += times * more.count;
    }
    return sums;
}

/* In one loop, the chain from weight to sum is too long for a processor to overlap. */
INLINE ErrorSums add_nf4_errors(Floats inverse, const Floats *weights, size_t count, ErrorSums sums)
{
    Ints codes[WINDOW];
    for (size_t i = 0; i < count; i++)
        codes[i] = near_nf4_code(weights[i] * inverse);
    for (size_t i = 0; i < count; i++)
        sums = add_sums(LEVELS_NF4, sums, splat(1),
                        error_between(weights[i] * inverse, look_up(nf4_levels, codes[i])));
    return sums;
}

/* For at most a window of weights. */
INLINE ErrorSums add_errors(Levels levels, Positioner positioner, const Floats *weights,
                            size_t count, ErrorSums sums)
{
    if (levels == LEVELS_NF4)
        return add_nf4_errors(positioner.inverse, weights, count, sums);
    Floats total = sums.count + (float)count;
    for (size_t i = 0; i < count; i++)
        sums = add_sums(levels, sums, splat(1), error_of(levels, positioner, weights[i]));
    sums.count = total;
    return sums;
}

/* The sum of squared errors after the change, if each weight keeps its level. */
INLINE Floats error_after(Levels levels, ErrorSums sums, ScaleChange change)
{
    Floats error = sums.errors_squared +
                   change.growth * (change.growth * sums.levels_squared - 2 * sums.products);
    if (levels != LEVELS_AFFINE)
        return error;
    Floats left = sums.errors - change.growth * sums.levels;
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
        covariance -= sums.levels * per_count * sums.errors;
    }
    /* If all the levels are equal, the variance is only rounding noise. */
    Ints sloped = variance > sums.levels_squared * 0x1p-12F;
    Floats growth = (Floats)((Ints)(covariance / greater(variance, splat(0x1p-20F))) & sloped);

    GroupScales fit = {stored_scale(spec, tried.scale + tried.scale * growth), tried.offset};
    change->growth = (fit.scale - tried.scale) * inverse;
    if (levels == LEVELS_AFFINE) {
        Floats left = sums.errors - change->growth * sums.levels;
        fit.offset = stored_offset(spec, tried.offset + tried.scale * per_count * left);
    }
    change->shift = (fit.offset - tried.offset) * inverse;
    return fit;
}
