/* Vectors along a row, and sums over it that do not depend on LANES: every instruction set keeps
 * the same partial sums, and adds them up in the same order. */
#pragma once

#include "quant/simd/lanes.h"

enum { PARTIAL_SUMS = 32, SUM_VECTORS = PARTIAL_SUMS / LANES };

INLINE Floats row_load(const float *values)
{
    Floats vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

INLINE void row_store(float *values, Floats vector)
{
    memcpy(values, &vector, sizeof vector);
}

/* `partial` holds PARTIAL_SUMS floats, as vectors or not. */
INLINE float row_total(const void *partial)
{
    float sums[PARTIAL_SUMS];
    memcpy(sums, partial, sizeof sums);
    UNROLLED
    for (size_t half = PARTIAL_SUMS / 2; half > 0; half /= 2) {
        UNROLLED
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    }
    return sums[0];
}
