/* Prepares a sub-block for the search: what each weight's squared error costs. Weights and costs
 * end in ranges where no sum overflows, and no term that matters underflows. */
#pragma once

#include "codec/kernels/recipe.h"

/* Half the smallest step that any block can store. */
#define NEGLIGIBLE_WEIGHT 0x1p-25F
/* These two are shares of the sub-block's greatest importance. */
#define LEAST_IMPORTANCE 0x1p-20F
/* Zero says that calibration never reached a column, not that its weights may be lost. */
#define UNSEEN_IMPORTANCE 0x1p-8F

/* Sets negligible weights to zero, and returns the greatest magnitude. */
INLINE Floats costs_clean_weights(Floats *weights, size_t length)
{
    Floats peak = {0};
    IN_FOURS
    for (size_t i = 0; i < length; i++) {
        Floats size = magnitude(weights[i]);
        weights[i] = (Floats)((Ints)weights[i] & (size >= NEGLIGIBLE_WEIGHT));
        peak = greater(peak, size);
    }
    return greater(peak, splat(NEGLIGIBLE_WEIGHT));
}

/* Brings the greatest importance to between 1 and 2. It works on the exponent's bits, so neither
 * huge nor subnormal values need care. Where all are zero, all become equal. */
INLINE void costs_normalise_importance(Floats *importance, size_t length)
{
    enum { EXPONENT_BITS = 0x7F800000 };
    Ints top = {0};
    IN_FOURS
    for (size_t i = 0; i < length; i++)
        top = greater_ints(top, (Ints)importance[i] & EXPONENT_BITS);
    Ints shift = (Ints)splat(1) - top;
    IN_FOURS
    for (size_t i = 0; i < length; i++) {
        Ints bits = (Ints)magnitude(importance[i]);
        Ints scaled = greater_ints(bits + shift, (Ints)splat(LEAST_IMPORTANCE));
        importance[i] = pick(bits == 0, splat(UNSEEN_IMPORTANCE), (Floats)scaled);
    }
}

/* If `has_importance`, `costs` holds it on entry. Large weights cost more, because clipping them
 * does a model more harm than its squared error says. */
INLINE void costs_prepare(Floats *weights, Floats *costs, size_t length, float emphasis,
                          bool has_importance)
{
    Floats peak = costs_clean_weights(weights, length);
    Floats slope = emphasis / (peak * peak);
    if (has_importance) {
        costs_normalise_importance(costs, length);
        IN_FOURS
        for (size_t i = 0; i < length; i++)
            costs[i] *= 1 + slope * (weights[i] * weights[i]);
    } else {
        IN_FOURS
        for (size_t i = 0; i < length; i++)
            costs[i] = 1 + slope * (weights[i] * weights[i]);
    }
}
