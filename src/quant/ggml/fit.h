/* Finds the scale and min of one sub-block, as yet with no limit on how they are stored:
 *
 *     minimize  sum_i c_i (w_i - scale * l_i - min)^2      w: weights, c: costs, l: levels
 *
 * The problem has many local minima. Each start gives a first scale; the weights are rounded under
 * it, and the scale and min are then fitted to those levels by weighted least squares. The start
 * whose fit costs least wins. */
#pragma once

#include "quant/ggml/rounding.h"
#include "quant/simd/float8.h"

#include <float.h>

/* Without a min: scale = sum(c w l) / sum(c l^2). */

typedef struct {
    Floats scale;
    Floats saving; /* the cost of storing zeros, less the cost of this fit */
} ScaleFit;

/* The weight of greatest magnitude, with its sign. */
INLINE Floats signed_peak(const Floats *values, size_t count)
{
    Floats least = values[0], greatest = values[0];
    IN_FOURS
    for (size_t i = 1; i < count; i++) {
        least = lesser(least, values[i]);
        greatest = greater(greatest, values[i]);
    }
    return pick(greatest > -least, greatest, least);
}

INLINE void try_scale(QuantGrid grid, SubBlock sub, Floats inverse, ScaleFit *best)
{
    Floats products = {0}, squares = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats level = nearest_level(grid, sub.weights[i] * inverse);
        Floats costed = sub.costs[i] * level;
        products += costed * sub.weights[i];
        squares += costed * level;
    }
    Floats scale = quotient(products, squares), saving = scale * products;
    best->scale = pick(saving > best->saving, scale, best->scale);
    best->saving = greater(saving, best->saving);
}

INLINE LaneQParams fit_scale(const BlockRecipe *recipe, SubBlock sub)
{
    Floats per_peak = quotient(splat(1), signed_peak(sub.weights, sub.length));
    ScaleFit best = {{0}, {0}};
    for (size_t i = 0; i < sub.start_count; i++)
        try_scale(recipe->grid, sub, recipe->peaks[i] * per_peak, &best);
    return (LaneQParams){.scale = best.scale};
}

/* With a min: the weighted regression of w on l. Sums are taken about the mean, so that they
 * do not cancel when one weight's cost dwarfs the rest. */

/* What does not depend on the start. Means are weighted by cost. */
typedef struct {
    Floats least, greatest, mean;
    Floats per_total_cost;
    Floats deviations[MAX_SUB_LENGTH]; /* cost * (weight - mean) */
} WeightMoments;

/* The min follows, since the mean level decodes to the mean weight. */
typedef struct {
    Floats scale, mean_level;
    Floats saving; /* the cost of storing the mean alone, less the cost of this fit */
} ScaleMinFit;

INLINE void measure_moments(SubBlock sub, WeightMoments *moments)
{
    Floats least = sub.weights[0], greatest = least, total_cost = {0}, sum = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        least = lesser(least, sub.weights[i]);
        greatest = greater(greatest, sub.weights[i]);
        total_cost += sub.costs[i];
        sum += sub.costs[i] * sub.weights[i];
    }
    Floats mean = sum / total_cost;
    moments->least = least;
    moments->greatest = greatest;
    moments->mean = mean;
    moments->per_total_cost = 1 / total_cost;
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++)
        moments->deviations[i] = sub.costs[i] * (sub.weights[i] - mean);
}

/* Rounds with the mean at `mean_position` among the levels. */
INLINE void try_scale_min(QuantGrid grid, SubBlock sub, const WeightMoments *moments,
                          Floats inverse, Floats mean_position, ScaleMinFit *best)
{
    Floats centre = nearest_integer(mean_position);
    Floats low = grid.lowest - centre, high = grid.highest - centre;
    Floats shift = mean_position - centre - moments->mean * inverse;
    Floats levels = {0}, squares = {0}, covariance = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats level = nearest_integer(clamp(sub.weights[i] * inverse + shift, low, high));
        Floats costed = sub.costs[i] * level;
        levels += costed;
        squares += costed * level;
        covariance += moments->deviations[i] * level;
    }
    Floats mean_level = levels * moments->per_total_cost;
    Floats variance = squares - mean_level * levels;
    /* If all the levels are equal, the variance is only rounding noise. */
    Ints sloped = (variance > squares * 0x1p-12F) & (covariance > 0);
    Floats scale = quotient(covariance, pick(sloped, variance, splat(0)));
    Floats saving = scale * covariance;

    Ints better = saving > best->saving;
    best->scale = pick(better, scale, best->scale);
    best->mean_level = pick(better, centre + mean_level, best->mean_level);
    best->saving = greater(saving, best->saving);
}

/* A super-block can only subtract its mins, so there the min is at most zero. */
INLINE LaneQParams fit_scale_min(const BlockRecipe *recipe, SubBlock sub, Floats *mean_level)
{
    bool subtracts = recipe->length == SUPER_BLOCK;
    WeightMoments moments;
    measure_moments(sub, &moments);
    Floats least = subtracts ? lesser(moments.least, splat(0)) : moments.least;
    Floats per_range = quotient(splat(1), moments.greatest - least);

    ScaleMinFit best = {.mean_level = splat(recipe->grid.highest)};
    for (size_t i = 0; i < sub.start_count; i++) {
        StartRange start = recipe->spans[i];
        Floats inverse = (start.greatest - start.least) * per_range;
        try_scale_min(recipe->grid, sub, &moments, inverse,
                      start.least + (moments.mean - least) * inverse, &best);
    }

    *mean_level = best.mean_level;
    LaneQParams qparams = {best.scale, moments.mean - best.scale * best.mean_level};
    if (subtracts) {
        Floats through_zero = moments.mean / greater(best.mean_level, splat(1));
        qparams.scale = pick(qparams.min > 0, greater(through_zero, qparams.scale), qparams.scale);
        qparams.min = lesser(qparams.min, splat(0));
    }
    return qparams;
}

/* Scales that are stored in a byte. There are so few within reach that each is tried. */

/* The starts, as distances from the standard's scale among those that can be stored. Coarser ones
 * are worth more tries: a peak on level 4 leaves out the wide gap below 6. */
static const int8_t scale_steps[] = {0, 1, -1, 2, 3, 4, 5, 6, -2, 7, -3, 8, -4};

/* MXFP4 puts the peak from 4 to 8, and NVFP4 near 6. No scale is zero. */
INLINE Floats neighbouring_byte_scale(ScaleStorage kind, Floats peak, int steps)
{
    if (kind == STORED_POWER)
        return (Floats)((Ints)power_below(peak) + (steps - 2) * (1 << 23));
    Ints code = greater_ints(to_e4m3(peak / E2M1_MAX) + steps, splat_int(1));
    return from_e4m3(pick_ints(code > 0x7E, splat_int(0x7E), code));
}

INLINE Floats cheapest_byte_scale(const BlockRecipe *recipe, SubBlock sub)
{
    Floats peak = magnitude(signed_peak(sub.weights, sub.length));
    peak = greater(peak, splat(NEGLIGIBLE_WEIGHT));
    Floats least_cost = splat(FLT_MAX), best = {0};
    for (size_t i = 0; i < sub.start_count; i++) {
        Floats scale = neighbouring_byte_scale(recipe->grid.scale, peak, scale_steps[i]);
        Floats cost = rounding_cost(recipe->grid, sub, (LaneQParams){.scale = scale});
        best = pick(cost < least_cost, scale, best);
        least_cost = lesser(cost, least_cost);
    }
    return best;
}

INLINE void choose_byte_scales(const BlockRecipe *recipe, const BlockTile *tile,
                               BlockScales *stored)
{
    stored->d = splat(1);
    stored->dmin = splat(0);
    for (size_t k = 0; k < recipe->length / recipe->sub_length; k++) {
        stored->scale_multiples[k] = cheapest_byte_scale(recipe, sub_block(recipe, tile, k));
        stored->min_multiples[k] = splat(0);
    }
}
