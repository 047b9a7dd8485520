/* Q4_0: 32 codes of four bits. weight = step * (code - 8) */
#pragma once

#include "codec/kernels/types/fields.h"

static inline void q4_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ40 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_centred(codes, SMALL_BLOCK, unpack_half(block->step), 8, weights);
}
