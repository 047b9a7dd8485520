/* Refits a large block's units to the multiples and levels that were chosen for it.
 *
 * Multiples are coarse, so a weight whose importance dwarfs the rest is missed by chance. The
 * units are fine enough to take that error away. */
#pragma once

#include "quant/ggml/rounding.h"

/* Sums over a block, weighted by cost. `s` and `o` are what a decoded weight gains per step unit
 * and per offset unit, and `e` is its error. */
typedef struct {
    Floats ss, so, oo, se, oe;
} UnitSums;

INLINE void add_unit_sums(RecipeGrid grid, SubBlock sub, Floats share, const BlockScales *stored,
                          size_t k, UnitSums *sums)
{
    ScaleMins line = stored_line(stored, k);
    Floats inverse = quotient(splat(1), line.scale);
    Floats costs = {0}, levels = {0}, squares = {0}, errors = {0}, products = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats target = sub.weights[i] - line.min;
        Floats level = nearest_level(grid, target * inverse), error = target - line.scale * level;
        Floats costed = sub.costs[i] * level;
        costs += sub.costs[i];
        levels += costed;
        squares += costed * level;
        errors += sub.costs[i] * error;
        products += costed * error;
    }
    Floats s = stored->scale_multiples[k];
    sums->ss += share * s * s * squares;
    sums->se += share * s * products;
    if (grid.kind == GRID_OFFSET) {
        Floats o = stored->min_multiples[k];
        sums->so += share * s * o * levels;
        sums->oo += share * o * o * costs;
        sums->oe += share * o * errors;
    }
}

INLINE void fit_units(const BlockRecipe *recipe, const BlockTile *tile, BlockScales *stored)
{
    UnitSums sums = {.ss = {0}};
    for (size_t k = 0; k < SUPER_BLOCK / recipe->sub_length; k++)
        add_unit_sums(recipe->grid, sub_block(recipe, tile, k), tile->shares[k], stored, k, &sums);

    /* One dominant weight makes the two equations nearly the same; the damping keeps them apart. */
    Floats coupling = quotient(sums.so, sums.oo);
    Floats wanted =
        quotient(sums.se - coupling * sums.oe, sums.ss * (1 + 0x1p-14F) - coupling * sums.so);
    Floats d = nearest_half(stored->d + wanted);
    Floats step_change = d - stored->d;
    Floats dmin = nearest_half(stored->dmin + quotient(sums.oe - step_change * sums.so, sums.oo));
    Floats offset_change = dmin - stored->dmin;

    /* Rounding to half floats can undo the gain. */
    Floats saving =
        step_change * (2 * sums.se - step_change * sums.ss) +
        offset_change * (2 * (sums.oe - step_change * sums.so) - offset_change * sums.oo);
    stored->d = pick(saving > 0, d, stored->d);
    stored->dmin = pick(saving > 0, dmin, stored->dmin);
}
