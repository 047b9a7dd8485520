/* Q5_0: 32 codes of five bits. weight = step * (code - 16) */
#pragma once

#include "codec/kernels/types/fields.h"

static inline void q5_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ50 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->low, small_nibbles, codes);
    unpack_striped(block->high, small_fifth_bits, codes);
    expand_centred(codes, SMALL_BLOCK, unpack_half(block->step), 16, weights);
}
