/* Chooses steps that are stored in a byte. There are so few within reach that each is tried. */
#pragma once

#include "quant/ggml/costs.h"
#include "quant/ggml/fit_step.h"
#include "quant/simd/float8.h"

#include <float.h>

/* The starts, in stored steps from the standard's own. Coarser ones are worth more tries: a peak on
 * level 4 leaves out the wide gap below 6. */
static const int8_t step_nudges[] = {0, 1, -1, 2, 3, 4, 5, 6, -2, 7, -3, 8, -4};

/* MXFP4 puts the peak from 4 to 8, and NVFP4 near 6. No step is zero. */
INLINE Floats nudged_step(StepKind kind, Floats peak, int nudge)
{
    if (kind == STEPS_POWER)
        return (Floats)((Ints)power_below(peak) + (nudge - 2) * (1 << 23));
    Ints code = greater_ints(to_e4m3(peak / E2M1_MAX) + nudge, splat_int(1));
    return from_e4m3(pick_ints(code > 0x7E, splat_int(0x7E), code));
}

INLINE Floats cheapest_step(const BlockRecipe *recipe, SubBlock sub)
{
    Floats peak = magnitude(signed_peak(sub.weights, sub.length));
    peak = greater(peak, splat(NEGLIGIBLE_WEIGHT));
    Floats least_cost = splat(FLT_MAX), best = {0};
    for (size_t i = 0; i < sub.start_count; i++) {
        Floats scale = nudged_step(recipe->scales, peak, step_nudges[i]);
        Floats cost = rounding_cost(recipe->grid, sub, (ScaleMins){.scale = scale});
        best = pick(cost < least_cost, scale, best);
        least_cost = lesser(cost, least_cost);
    }
    return best;
}

INLINE void choose_coarse_steps(const BlockRecipe *recipe, const BlockTile *tile,
                                BlockScales *stored)
{
    stored->d = splat(1);
    stored->dmin = splat(0);
    for (size_t k = 0; k < recipe->length / recipe->sub_length; k++) {
        stored->scale_multiples[k] = cheapest_step(recipe, sub_block(recipe, tile, k));
        stored->min_multiples[k] = splat(0);
    }
}
