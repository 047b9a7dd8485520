/* IQ4_NL: 32 codes of four bits. weight = step * iq4_levels[code] */
#pragma once

#include "codec/kernels/types/fields.h"

static inline void iq4_nl_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockIq4Nl *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_levels(codes, SMALL_BLOCK, unpack_half(block->step), iq4_levels, weights);
}
