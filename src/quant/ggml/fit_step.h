/* Finds a sub-block's step where the grid has no offset.
 *
 * Each start rounds the weights, then fits the step to those levels by least squares. */
#pragma once

#include "quant/ggml/rounding.h"

typedef struct {
    Floats scale;
    Floats saving; /* the cost of storing zeros, less the cost of this fit */
} StepFit;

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

INLINE void try_step(RecipeGrid grid, SubBlock sub, Floats inverse, StepFit *best)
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

INLINE ScaleMins fit_step(const BlockRecipe *recipe, SubBlock sub)
{
    Floats per_peak = quotient(splat(1), signed_peak(sub.weights, sub.length));
    StepFit best = {{0}, {0}};
    for (size_t i = 0; i < sub.start_count; i++)
        try_step(recipe->grid, sub, recipe->peaks[i] * per_peak, &best);
    return (ScaleMins){.scale = best.scale};
}
