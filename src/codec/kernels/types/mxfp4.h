/* MXFP4, decoded only: 32 E2M1 floats. weight = 2^(exponent - 128) * mxfp4_levels[code] */
#pragma once

#include "codec/kernels/types/fields.h"

#include <math.h>

/* Twice the E2M1 values, hence the bias of 128. */
static const float mxfp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static inline void mxfp4_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockMxfp4 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_levels(codes, SMALL_BLOCK, ldexpf(1, block->exponent - 128), mxfp4_levels, weights);
}
