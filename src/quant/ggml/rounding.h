/* Rounds weights to the nearest levels under a given scale and min, and weighs the errors.
 *
 * A weight's cost is the factor of its squared error. It comes from the importance matrix, or else
 * is guessed from the weight's size. Weights and costs are brought into ranges where no sum
 * overflows, and no term that matters underflows. */
#pragma once

#include "quant/ggml/recipe.h"
#include "quant/simd/e2m1.h"

/* Whether a position is nearer to iq4_levels[code] than to the level below. */
INLINE Ints reaches_iq4_code(Floats position, size_t code)
{
    return position > (iq4_levels[code - 1] + iq4_levels[code]) / 2;
}

INLINE Floats nearest_iq4_level(Floats position)
{
    Ints level = splat_int((int32_t)iq4_levels[0]);
    UNROLLED
    for (size_t code = 1; code < 16; code++)
        level +=
            reaches_iq4_code(position, code) & (int32_t)(iq4_levels[code] - iq4_levels[code - 1]);
    return to_floats(level);
}

INLINE Floats nearest_level(QuantGrid grid, Floats position)
{
    if (grid.kind == GRID_IQ4)
        return nearest_iq4_level(position);
    if (grid.kind == GRID_E2M1)
        return nearest_e2m1(position);
    return nearest_integer(clamp(position, splat(grid.lowest), splat(grid.highest)));
}

INLINE Ints nearest_code(QuantGrid grid, Floats position)
{
    if (grid.kind == GRID_E2M1)
        return e2m1_rank(nearest_e2m1(position));
    if (grid.kind != GRID_IQ4)
        return to_ints(nearest_level(grid, position) - grid.lowest);
    Ints count = {0};
    UNROLLED
    for (size_t code = 1; code < 16; code++)
        count -= reaches_iq4_code(position, code);
    return count;
}

/* The cost of the errors that rounding would leave. */
INLINE Floats rounding_cost(QuantGrid grid, SubBlock sub, LaneQParams qparams)
{
    Floats inverse = quotient(splat(1), qparams.scale), cost = {0};
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++) {
        Floats target = sub.weights[i] - qparams.min;
        Floats error = target - qparams.scale * nearest_level(grid, target * inverse);
        cost += sub.costs[i] * error * error;
    }
    return cost;
}

INLINE void round_to_codes(QuantGrid grid, SubBlock sub, LaneQParams qparams, Ints *codes)
{
    Floats inverse = quotient(splat(1), qparams.scale);
    IN_FOURS
    for (size_t i = 0; i < sub.length; i++)
        codes[i] = nearest_code(grid, (sub.weights[i] - qparams.min) * inverse);
}

/* Half the smallest scale that any block can store. */
#define NEGLIGIBLE_WEIGHT 0x1p-25F
/* These two are shares of the greatest importance nearby. */
#define MIN_COST 0x1p-20F
/* Zero says that calibration never reached a column, not that its weights may be lost. */
#define UNSEEN_COST 0x1p-8F

INLINE void drop_negligible_weights(const BlockRecipe *recipe, BlockTile *tile)
{
    IN_FOURS
    for (size_t i = 0; i < recipe->length; i++)
        tile->weights[i] =
            (Floats)((Ints)tile->weights[i] & (magnitude(tile->weights[i]) >= NEGLIGIBLE_WEIGHT));
}

/* Divides by the power of two at or below the greatest value, and returns it. Where all are zero,
 * all become equal. It works on the exponents' bits, so huge and subnormal values are safe. */
INLINE Floats normalise_costs(Floats *costs, size_t count)
{
    enum { EXPONENT_BITS = 0x7F800000 };
    Ints top = {0};
    IN_FOURS
    for (size_t i = 0; i < count; i++)
        top = greater_ints(top, (Ints)costs[i] & EXPONENT_BITS);
    Ints shift = (Ints)splat(1) - top;
    IN_FOURS
    for (size_t i = 0; i < count; i++) {
        Ints bits = (Ints)magnitude(costs[i]);
        Ints scaled = greater_ints(bits + shift, (Ints)splat(MIN_COST));
        costs[i] = pick(bits == 0, splat(UNSEEN_COST), (Floats)scaled);
    }
    return (Floats)top;
}

/* The tile's costs hold the importance on entry. */
INLINE void costs_from_importance(const BlockRecipe *recipe, BlockTile *tile)
{
    size_t count = recipe->length / recipe->sub_length;
    for (size_t k = 0; k < count; k++)
        tile->shares[k] = normalise_costs(tile->costs + k * recipe->sub_length, recipe->sub_length);
    normalise_costs(tile->shares, count);
}

/* Without importance, a weight's size is the only hint. Models are most sensitive to a sub-block's
 * peak, and to weights near zero, which tend to meet very large inputs:
 *
 *     magnitude / peak   0   0.05   0.8   1
 *     cost               3   1      1     2     and straight lines between
 *
 * A centred grid rounds weights near zero to zero whatever its scale, so it needs no left side, and
 * neither does E2M1. */
INLINE void guess_costs(QuantGrid grid, const Floats *weights, size_t count, Floats *costs)
{
    Floats peak = splat(NEGLIGIBLE_WEIGHT);
    IN_FOURS
    for (size_t i = 0; i < count; i++)
        peak = greater(peak, magnitude(weights[i]));
    bool has_zero = grid.kind != GRID_IQ4 && grid.min == STORED_NONE;
    Floats rise = 5 / peak, fall = 8 * rise;
    IN_FOURS
    for (size_t i = 0; i < count; i++) {
        Floats size = magnitude(weights[i]), cost = greater(size * rise - 3, splat(1));
        costs[i] = has_zero ? cost : greater(cost, 3 - size * fall);
    }
}

/* Powers of two leave so little choice that a guess would cost all that the search gains. */
INLINE void costs_from_weights(const BlockRecipe *recipe, BlockTile *tile)
{
    if (recipe->grid.scale == STORED_POWER) {
        for (size_t i = 0; i < recipe->length; i++)
            tile->costs[i] = splat(1);
        return;
    }
    for (size_t i = 0; i < recipe->length; i += recipe->sub_length)
        guess_costs(recipe->grid, tile->weights + i, recipe->sub_length, tile->costs + i);
}
