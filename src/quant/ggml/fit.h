/* Finds a sub-block's step and offset.
 *
 * Each start rounds the weights, then fits a line to those levels by least squares. Sums are taken
 * about the mean, so that they do not cancel when one weight's cost dwarfs the rest. */
#pragma once

#include "quant/ggml/rounding.h"

/* What does not depend on the start. Means are weighted by cost. */
typedef struct {
    Floats least, greatest, mean;
    Floats per_total_cost;
    Floats deviations[MAX_SUB_LENGTH]; /* cost * (weight - mean) */
} Spread;

/* The line passes through the mean weight at the mean level. */
typedef struct {
    Floats scale, mean_level;
    Floats saving; /* the cost of storing the mean alone, less the cost of this fit */
} LineFit;

INLINE void measure_spread(SubBlock sub, Spread *spread)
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
    spread->least = least;
    spread->greatest = greatest;
    spread->mean = mean;
    spread->per_total_cost = 1 / total_cost;
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++)
        spread->deviations[i] = sub.costs[i] * (sub.weights[i] - mean);
}

/* Rounds with the mean at `mean_position` among the levels. */
INLINE void try_line(RecipeGrid grid, SubBlock sub, const Spread *spread, Floats inverse,
                     Floats mean_position, LineFit *best)
{
    Floats centre = nearest_integer(mean_position);
    Floats low = grid.lowest - centre, high = grid.highest - centre;
    Floats shift = mean_position - centre - spread->mean * inverse;
    Floats levels = {0}, squares = {0}, covariance = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats level = nearest_integer(clamp(sub.weights[i] * inverse + shift, low, high));
        Floats costed = sub.costs[i] * level;
        levels += costed;
        squares += costed * level;
        covariance += spread->deviations[i] * level;
    }
    Floats mean_level = levels * spread->per_total_cost;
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

/* A large block can only subtract its offsets, so there the offset is at most zero. */
INLINE ScaleMins fit_line(const BlockRecipe *recipe, SubBlock sub, Floats *mean_level)
{
    bool subtracts = recipe->length == SUPER_BLOCK;
    Spread spread;
    measure_spread(sub, &spread);
    Floats least = subtracts ? lesser(spread.least, splat(0)) : spread.least;
    Floats per_range = quotient(splat(1), spread.greatest - least);

    LineFit best = {.mean_level = splat(recipe->grid.highest)};
    for (size_t i = 0; i < sub.start_count; i++) {
        StartRange start = recipe->spans[i];
        Floats inverse = (start.greatest - start.least) * per_range;
        try_line(recipe->grid, sub, &spread, inverse, start.least + (spread.mean - least) * inverse,
                 &best);
    }

    *mean_level = best.mean_level;
    ScaleMins line = {best.scale, spread.mean - best.scale * best.mean_level};
    if (subtracts) {
        Floats through_zero = spread.mean / greater(best.mean_level, splat(1));
        line.scale = pick(line.min > 0, greater(through_zero, line.scale), line.scale);
        line.min = lesser(line.min, splat(0));
    }
    return line;
}
