/* Chooses the scales and mins that a block stores. In a super-block (ggml's K-quants), sub-block k
 * has
 *
 *     scale_k = d * scale_multiple_k        min_k = dmin * min_multiple_k
 *
 * with d and dmin in F16, and small integers for multiples. The steps are:
 *   1. fit each sub-block freely (fit.h);
 *   2. set d and dmin so that the extreme scale and min get the outermost multiple;
 *   3. give each sub-block the neighbouring multiples that cost least;
 *   4. with importance, refit d and dmin to those multiples and levels by least squares. Multiples
 *      are coarse, so a weight whose importance dwarfs the rest is otherwise missed by chance. */
#pragma once

#include "quant/ggml/fit.h"
#include "quant/ggml/rounding.h"

#include <float.h>

/* Sums over a block, weighted by cost. `s` and `o` are what a decoded weight gains per unit of d
 * and of dmin, and `e` is its error. */
typedef struct {
    Floats ss, so, oo, se, oe;
} SuperScaleSums;

INLINE void add_super_scale_sums(QuantGrid grid, SubBlock sub, Floats share,
                                 const BlockScales *stored, size_t k, SuperScaleSums *sums)
{
    LaneQParams qparams = stored_qparams(stored, k);
    Floats inverse = quotient(splat(1), qparams.scale);
    Floats costs = {0}, levels = {0}, squares = {0}, errors = {0}, products = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats target = sub.weights[i] - qparams.min;
        Floats level = nearest_level(grid, target * inverse),
               error = target - qparams.scale * level;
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
    if (grid.min != STORED_NONE) {
        Floats o = stored->min_multiples[k];
        sums->so += share * s * o * levels;
        sums->oo += share * o * o * costs;
        sums->oe += share * o * errors;
    }
}

INLINE void refit_super_scales(const BlockRecipe *recipe, const BlockTile *tile,
                               BlockScales *stored)
{
    SuperScaleSums sums = {.ss = {0}};
    for (size_t k = 0; k < SUPER_BLOCK / recipe->sub_length; k++)
        add_super_scale_sums(recipe->grid, sub_block(recipe, tile, k), tile->shares[k], stored, k,
                             &sums);

    /* One dominant weight makes the two equations nearly the same; the damping keeps them apart. */
    Floats ratio = quotient(sums.so, sums.oo);
    Floats wanted = quotient(sums.se - ratio * sums.oe, sums.ss * (1 + 0x1p-14F) - ratio * sums.so);
    Floats d = nearest_half(stored->d + wanted);
    Floats d_change = d - stored->d;
    Floats dmin = nearest_half(stored->dmin + quotient(sums.oe - d_change * sums.so, sums.oo));
    Floats dmin_change = dmin - stored->dmin;

    /* Rounding to half floats can undo the gain. */
    Floats saving = d_change * (2 * sums.se - d_change * sums.ss) +
                    dmin_change * (2 * (sums.oe - d_change * sums.so) - dmin_change * sums.oo);
    stored->d = pick(saving > 0, d, stored->d);
    stored->dmin = pick(saving > 0, dmin, stored->dmin);
}

/* The two neighbouring multiples around a ratio are this one and the next. */
INLINE Floats multiple_below(const BlockRecipe *recipe, Floats ratio)
{
    return nearest_integer(clamp(ratio - 0.5F, splat(recipe->grid.lowest_multiple),
                                 splat(recipe->grid.highest_multiple - 1)));
}

INLINE void choose_small_scales(const BlockRecipe *recipe, SubBlock block, BlockScales *stored)
{
    Floats mean_level;
    LaneQParams qparams = recipe->grid.min != STORED_NONE
                              ? fit_scale_min(recipe, block, &mean_level)
                              : fit_scale(recipe, block);
    stored->d = covering_half(qparams.scale);
    stored->dmin = nearest_half(qparams.min);
    stored->scale_multiples[0] = stored->min_multiples[0] = splat(1);
}

INLINE void choose_super_scales(const BlockRecipe *recipe, const BlockTile *tile,
                                BlockScales *stored)
{
    size_t count = SUPER_BLOCK / recipe->sub_length;
    Floats scales[MAX_SUB_BLOCKS] = {{0}};
    for (size_t k = 0; k < count; k++)
        scales[k] = fit_scale(recipe, sub_block(recipe, tile, k)).scale;

    /* The multiples reach further below zero than above it. */
    Floats d = covering_half(signed_peak(scales, count) / recipe->grid.lowest_multiple);
    stored->d = d;
    stored->dmin = splat(0);
    for (size_t k = 0; k < count; k++) {
        SubBlock sub = sub_block(recipe, tile, k);
        Floats below = multiple_below(recipe, quotient(scales[k], d)), above = below + 1;
        Floats below_cost = rounding_cost(recipe->grid, sub, (LaneQParams){.scale = d * below});
        Floats above_cost = rounding_cost(recipe->grid, sub, (LaneQParams){.scale = d * above});
        stored->scale_multiples[k] = pick(above_cost < below_cost, above, below);
        stored->min_multiples[k] = splat(0);
    }
}

/* Tries both neighbours of the scale, and for each, both neighbours of the min that then keeps the
 * mean weight. */
INLINE void choose_multiples(const BlockRecipe *recipe, SubBlock sub, LaneQParams qparams,
                             Floats mean_level, size_t k, BlockScales *stored)
{
    Floats scale_below = multiple_below(recipe, quotient(qparams.scale, stored->d));
    Floats per_dmin = quotient(splat(1), stored->dmin);
    Floats least_cost = splat(FLT_MAX), best_scale = {0}, best_min = {0};
    for (int scale_up = 0; scale_up < 2; scale_up++) {
        Floats scale_multiple = scale_below + (float)scale_up;
        Floats scale = stored->d * scale_multiple;
        Floats min = qparams.min + (qparams.scale - scale) * mean_level;
        Floats min_below = multiple_below(recipe, min * per_dmin);
        for (int min_up = 0; min_up < 2; min_up++) {
            Floats min_multiple = min_below + (float)min_up;
            Floats cost =
                rounding_cost(recipe->grid, sub, (LaneQParams){scale, stored->dmin * min_multiple});
            best_scale = pick(cost < least_cost, scale_multiple, best_scale);
            best_min = pick(cost < least_cost, min_multiple, best_min);
            least_cost = lesser(cost, least_cost);
        }
    }
    stored->scale_multiples[k] = best_scale;
    stored->min_multiples[k] = best_min;
}

INLINE void choose_super_scales_mins(const BlockRecipe *recipe, const BlockTile *tile,
                                     BlockScales *stored)
{
    size_t count = SUPER_BLOCK / recipe->sub_length;
    LaneQParams fits[MAX_SUB_BLOCKS], extreme = {{0}, {0}};
    Floats mean_levels[MAX_SUB_BLOCKS];
    for (size_t k = 0; k < count; k++) {
        fits[k] = fit_scale_min(recipe, sub_block(recipe, tile, k), &mean_levels[k]);
        extreme.scale = greater(extreme.scale, fits[k].scale);
        extreme.min = lesser(extreme.min, fits[k].min);
    }
    stored->d = covering_half(extreme.scale / recipe->grid.highest_multiple);
    stored->dmin = covering_half(extreme.min / recipe->grid.highest_multiple);
    for (size_t k = 0; k < count; k++)
        choose_multiples(recipe, sub_block(recipe, tile, k), fits[k], mean_levels[k], k, stored);
}

INLINE void choose_scales(const BlockRecipe *recipe, const BlockTile *tile, BlockScales *stored)
{
    if (has_byte_scales(recipe))
        choose_byte_scales(recipe, tile, stored);
    else if (recipe->length == SMALL_BLOCK)
        choose_small_scales(recipe, sub_block(recipe, tile, 0), stored);
    else if (recipe->grid.min != STORED_NONE)
        choose_super_scales_mins(recipe, tile, stored);
    else
        choose_super_scales(recipe, tile, stored);
    if (recipe->length == SUPER_BLOCK && tile->has_importance)
        refit_super_scales(recipe, tile, stored);
}
