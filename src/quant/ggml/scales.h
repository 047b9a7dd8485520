/* Chooses a block's scales: fits each sub-block freely, then finds the best that can be stored. */
#pragma once

#include "quant/ggml/coarse_steps.h"
#include "quant/ggml/fit.h"
#include "quant/ggml/fit_step.h"
#include "quant/ggml/fit_units.h"

#include <float.h>

/* Subnormal halves are coarse, and a scale that falls well short clips every large weight. So
 * those round away from zero. */
INLINE Floats covering_half(Floats values)
{
    Floats size = magnitude(values), half = nearest_half(size);
    half = pick((half < size) & (half < 0x1p-14F), half + 0x1p-24F, half);
    return pick(values < 0, -half, half);
}

/* The two neighbouring multiples around a ratio are this one and the next. */
INLINE Floats multiple_below(const BlockRecipe *recipe, Floats ratio)
{
    return nearest_integer(
        clamp(ratio - 0.5F, splat(recipe->lowest_multiple), splat(recipe->highest_multiple - 1)));
}

INLINE void choose_small_scales(const BlockRecipe *recipe, SubBlock block, BlockScales *stored)
{
    Floats mean_level;
    ScaleMins line = recipe->grid.kind == GRID_OFFSET ? fit_line(recipe, block, &mean_level)
                                                      : fit_step(recipe, block);
    stored->d = covering_half(line.scale);
    stored->dmin = nearest_half(line.min);
    stored->scale_multiples[0] = stored->min_multiples[0] = splat(1);
}

INLINE void choose_large_steps(const BlockRecipe *recipe, const BlockTile *tile,
                               BlockScales *stored)
{
    size_t count = SUPER_BLOCK / recipe->sub_length;
    Floats scales[MAX_SUB_BLOCKS] = {{0}};
    for (size_t k = 0; k < count; k++)
        scales[k] = fit_step(recipe, sub_block(recipe, tile, k)).scale;

    /* The multiples reach further below zero than above it. */
    Floats d = covering_half(signed_peak(scales, count) / recipe->lowest_multiple);
    stored->d = d;
    stored->dmin = splat(0);
    for (size_t k = 0; k < count; k++) {
        SubBlock sub = sub_block(recipe, tile, k);
        Floats below = multiple_below(recipe, quotient(scales[k], d)), above = below + 1;
        Floats below_cost = rounding_cost(recipe->grid, sub, (ScaleMins){.scale = d * below});
        Floats above_cost = rounding_cost(recipe->grid, sub, (ScaleMins){.scale = d * above});
        stored->scale_multiples[k] = pick(above_cost < below_cost, above, below);
        stored->min_multiples[k] = splat(0);
    }
}

/* Tries both neighbours of the step, and for each, both neighbours of the offset that then keeps
 * the line through the mean. */
INLINE void choose_line_multiples(const BlockRecipe *recipe, SubBlock sub, ScaleMins line,
                                  Floats mean_level, size_t k, BlockScales *stored)
{
    Floats step_below = multiple_below(recipe, quotient(line.scale, stored->d));
    Floats per_offset_unit = quotient(splat(1), stored->dmin);
    Floats least_cost = splat(FLT_MAX), best_step = {0}, best_offset = {0};
    for (int step_up = 0; step_up < 2; step_up++) {
        Floats scale_multiple = step_below + (float)step_up;
        Floats scale = stored->d * scale_multiple;
        Floats min = line.min + (line.scale - scale) * mean_level;
        Floats offset_below = multiple_below(recipe, min * per_offset_unit);
        for (int offset_up = 0; offset_up < 2; offset_up++) {
            Floats min_multiple = offset_below + (float)offset_up;
            Floats cost =
                rounding_cost(recipe->grid, sub, (ScaleMins){scale, stored->dmin * min_multiple});
            best_step = pick(cost < least_cost, scale_multiple, best_step);
            best_offset = pick(cost < least_cost, min_multiple, best_offset);
            least_cost = lesser(cost, least_cost);
        }
    }
    stored->scale_multiples[k] = best_step;
    stored->min_multiples[k] = best_offset;
}

INLINE void choose_large_lines(const BlockRecipe *recipe, const BlockTile *tile,
                               BlockScales *stored)
{
    size_t count = SUPER_BLOCK / recipe->sub_length;
    ScaleMins lines[MAX_SUB_BLOCKS], extreme = {{0}, {0}};
    Floats mean_levels[MAX_SUB_BLOCKS];
    for (size_t k = 0; k < count; k++) {
        lines[k] = fit_line(recipe, sub_block(recipe, tile, k), &mean_levels[k]);
        extreme.scale = greater(extreme.scale, lines[k].scale);
        extreme.min = lesser(extreme.min, lines[k].min);
    }
    stored->d = covering_half(extreme.scale / recipe->highest_multiple);
    stored->dmin = covering_half(extreme.min / recipe->highest_multiple);
    for (size_t k = 0; k < count; k++)
        choose_line_multiples(recipe, sub_block(recipe, tile, k), lines[k], mean_levels[k], k,
                              stored);
}

INLINE void choose_scales(const BlockRecipe *recipe, const BlockTile *tile, BlockScales *stored)
{
    if (recipe->scales != STEPS_HALF)
        choose_coarse_steps(recipe, tile, stored);
    else if (recipe->length == SMALL_BLOCK)
        choose_small_scales(recipe, sub_block(recipe, tile, 0), stored);
    else if (recipe->grid.kind == GRID_OFFSET)
        choose_large_lines(recipe, tile, stored);
    else
        choose_large_steps(recipe, tile, stored);
    if (recipe->length == SUPER_BLOCK && tile->has_importance)
        fit_units(recipe, tile, stored);
}
