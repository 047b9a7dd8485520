/* Prepares a tile for the search. Weights and costs end in ranges where no sum overflows, and no
 * term that matters underflows. */
#pragma once

#include "quant/ggml/recipe.h"

/* Half the smallest step that any block can store. */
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
 * A centred grid rounds weights near zero to zero whatever its step, so it needs no left side, and
 * neither does E2M1. */
INLINE void guess_costs(RecipeGrid grid, const Floats *weights, size_t count, Floats *costs)
{
    Floats peak = splat(NEGLIGIBLE_WEIGHT);
    IN_FOURS
    for (size_t i = 0; i < count; i++)
        peak = greater(peak, magnitude(weights[i]));
    bool has_zero = grid.kind == GRID_CENTRED || grid.kind == GRID_E2M1;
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
    if (recipe->scales == STEPS_POWER) {
        for (size_t i = 0; i < recipe->length; i++)
            tile->costs[i] = splat(1);
        return;
    }
    for (size_t i = 0; i < recipe->length; i += recipe->sub_length)
        guess_costs(recipe->grid, tile->weights + i, recipe->sub_length, tile->costs + i);
}
