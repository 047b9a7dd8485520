/* Q8_0: 32 signed bytes. weight = step * code */
#pragma once

#include "codec/kernels/types/fields.h"

static inline void q8_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ80 *block = bytes;
    float step = unpack_half(block->step);
    for (size_t i = 0; i < SMALL_BLOCK; i++)
        weights[i] = step * (float)block->codes[i];
}
