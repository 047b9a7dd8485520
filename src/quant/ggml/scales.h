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
INLINE Floats multiple_below(const Recipe *recipe, Floats ratio)
{
    return nearest_integer(
        clamp(ratio - 0.5F, splat(recipe->lowest_multiple), splat(recipe->highest_multiple - 1)));
}

INLINE void choose_small_scales(const Recipe *recipe, SubBlock block, Scales *scales)
{
    Floats mean_level;
    Line line = recipe->grid.kind == GRID_OFFSET ? fit_line(recipe, block, &mean_level)
                                                 : fit_step(recipe, block);
    scales->step_unit = covering_half(line.step);
    scales->offset_unit = nearest_half(line.offset);
    scales->step_multiples[0] = scales->offset_multiples[0] = splat(1);
}

INLINE void choose_large_steps(const Recipe *recipe, const Tile *tile, Scales *scales)
{
    size_t count = LARGE_BLOCK / recipe->sub_length;
    Floats steps[MAX_SUB_BLOCKS] = {{0}};
    for (size_t k = 0; k < count; k++)
        steps[k] = fit_step(recipe, sub_block(recipe, tile, k)).step;

    /* The multiples reach further below zero than above it. */
    Floats unit = covering_half(signed_peak(steps, count) / recipe->lowest_multiple);
    scales->step_unit = unit;
    scales->offset_unit = splat(0);
    for (size_t k = 0; k < count; k++) {
        SubBlock sub = sub_block(recipe, tile, k);
        Floats below = multiple_below(recipe, quotient(steps[k], unit)), above = below + 1;
        Floats below_cost = rounding_cost(recipe->grid, sub, (Line){.step = unit * below});
        Floats above_cost = rounding_cost(recipe->grid, sub, (Line){.step = unit * above});
        scales->step_multiples[k] = pick(above_cost < below_cost, above, below);
        scales->offset_multiples[k] = splat(0);
    }
}

/* Tries both neighbours of the step, and for each, both neighbours of the offset that then keeps
 * the line through the mean. */
INLINE void choose_line_multiples(const Recipe *recipe, SubBlock sub, Line line, Floats mean_level,
                                  size_t k, Scales *scales)
{
    Floats step_below = multiple_below(recipe, quotient(line.step, scales->step_unit));
    Floats per_offset_unit = quotient(splat(1), scales->offset_unit);
    Floats least_cost = splat(FLT_MAX), best_step = {0}, best_offset = {0};
    for (int step_up = 0; step_up < 2; step_up++) {
        Floats step_multiple = step_below + (float)step_up;
        Floats step = scales->step_unit * step_multiple;
        Floats offset = line.offset + (line.step - step) * mean_level;
        Floats offset_below = multiple_below(recipe, offset * per_offset_unit);
        for (int offset_up = 0; offset_up < 2; offset_up++) {
            Floats offset_multiple = offset_below + (float)offset_up;
            Floats cost = rounding_cost(recipe->grid, sub,
                                        (Line){step, scales->offset_unit * offset_multiple});
            best_step = pick(cost < least_cost, step_multiple, best_step);
            best_offset = pick(cost < least_cost, offset_multiple, best_offset);
            least_cost = lesser(cost, least_cost);
        }
    }
    scales->step_multiples[k] = best_step;
    scales->offset_multiples[k] = best_offset;
}

INLINE void choose_large_lines(const Recipe *recipe, const Tile *tile, Scales *scales)
{
    size_t count = LARGE_BLOCK / recipe->sub_length;
    Line lines[MAX_SUB_BLOCKS], extreme = {{0}, {0}};
    Floats mean_levels[MAX_SUB_BLOCKS];
    for (size_t k = 0; k < count; k++) {
        lines[k] = fit_line(recipe, sub_block(recipe, tile, k), &mean_levels[k]);
        extreme.step = greater(extreme.step, lines[k].step);
        extreme.offset = lesser(extreme.offset, lines[k].offset);
    }
    scales->step_unit = covering_half(extreme.step / recipe->highest_multiple);
    scales->offset_unit = covering_half(extreme.offset / recipe->highest_multiple);
    for (size_t k = 0; k < count; k++)
        choose_line_multiples(recipe, sub_block(recipe, tile, k), lines[k], mean_levels[k], k,
                              scales);
}

INLINE void choose_scales(const Recipe *recipe, const Tile *tile, Scales *scales)
{
    if (recipe->steps != STEPS_HALF)
        choose_coarse_steps(recipe, tile, scales);
    else if (recipe->length == SMALL_BLOCK)
        choose_small_scales(recipe, sub_block(recipe, tile, 0), scales);
    else if (recipe->grid.kind == GRID_OFFSET)
        choose_large_lines(recipe, tile, scales);
    else
        choose_large_steps(recipe, tile, scales);
    if (recipe->length == LARGE_BLOCK && tile->has_importance)
        fit_units(recipe, tile, scales);
}
