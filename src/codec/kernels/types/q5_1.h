/* Q5_1: 32 codes of five bits. weight = step * code + offset */
#pragma once

#include "codec/kernels/types/fields.h"

static inline void q5_1_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ51 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->low, small_nibbles, codes);
    unpack_striped(block->high, small_fifth_bits, codes);
    expand_offset(codes, SMALL_BLOCK, unpack_half(block->step), unpack_half(block->offset),
                  weights);
}
