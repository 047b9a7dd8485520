/* Q4_1: 32 codes of four bits. weight = step * code + offset */
#pragma once

#include "codec/kernels/types/fields.h"

static inline void q4_1_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ41 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_offset(codes, SMALL_BLOCK, unpack_half(block->step), unpack_half(block->offset),
                  weights);
}
