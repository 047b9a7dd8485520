/* Rounds scales to half floats, and weights to a grid whose scales are already chosen. */
#pragma once

#include "quant/ggml/recipe.h"
#include "quant/simd/e2m1.h"

INLINE Floats nearest_half(Floats values)
{
    return from_halves(to_halves(clamp(values, splat(-HALF_MAX), splat(HALF_MAX))));
}

/* Whether a position is nearer to iq4_levels[code] than to the level below. */
INLINE Ints reaches_curved_code(Floats position, size_t code)
{
    return position > (iq4_levels[code - 1] + iq4_levels[code]) / 2;
}

INLINE Floats nearest_curved_level(Floats position)
{
    Ints level = splat_int((int32_t)iq4_levels[0]);
    UNROLLED
    for (size_t code = 1; code < 16; code++)
        level += reaches_curved_code(position, code) &
                 (int32_t)(iq4_levels[code] - iq4_levels[code - 1]);
    return to_floats(level);
}

INLINE Floats nearest_level(RecipeGrid grid, Floats position)
{
    if (grid.kind == GRID_CURVED)
        return nearest_curved_level(position);
    if (grid.kind == GRID_E2M1)
        return nearest_e2m1(position);
    return nearest_integer(clamp(position, splat(grid.lowest), splat(grid.highest)));
}

INLINE Ints nearest_code(RecipeGrid grid, Floats position)
{
    if (grid.kind == GRID_E2M1)
        return e2m1_rank(nearest_e2m1(position));
    if (grid.kind != GRID_CURVED)
        return to_ints(nearest_level(grid, position) - grid.lowest);
    Ints count = {0};
    UNROLLED
    for (size_t code = 1; code < 16; code++)
        count -= reaches_curved_code(position, code);
    return count;
}

/* The cost of the errors that rounding would leave. */
INLINE Floats rounding_cost(RecipeGrid grid, SubBlock sub, ScaleMins line)
{
    Floats inverse = quotient(splat(1), line.scale), cost = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats target = sub.weights[i] - line.min;
        Floats error = target - line.scale * nearest_level(grid, target * inverse);
        cost += sub.costs[i] * error * error;
    }
    return cost;
}

INLINE void round_to_codes(RecipeGrid grid, SubBlock sub, ScaleMins line, Ints *codes)
{
    Floats inverse = quotient(splat(1), line.scale);
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++)
        codes[i] = nearest_code(grid, (sub.weights[i] - line.min) * inverse);
}
