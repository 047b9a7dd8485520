/* Q5_K: 8 sub-blocks of 32 five-bit codes. Each sub-block has six-bit multiples s and o.
 *
 *     weight = step_unit * s * code - offset_unit * o
 */
#pragma once

#include "codec/kernels/types/fields.h"

static const Striping q5_k_high = {LARGE_BLOCK, .stripe = 32, .width = 1, .first_bit = 4};

static inline void q5_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ5K *block = bytes;
    uint8_t codes[LARGE_BLOCK] = {0}, steps[8], offsets[8];
    unpack_striped(block->low, large_nibbles, codes);
    unpack_striped(block->high, q5_k_high, codes);
    unpack_six_bit_pairs(block->multiples, steps, offsets);
    float step_unit = unpack_half(block->step_unit), offset_unit = unpack_half(block->offset_unit);
    for (size_t k = 0; k < 8; k++)
        expand_offset(codes + 32 * k, 32, step_unit * (float)steps[k],
                      -(offset_unit * (float)offsets[k]), weights + 32 * k);
}
