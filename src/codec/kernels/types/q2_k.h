/* Q2_K: 16 sub-blocks of 16 two-bit codes. A byte holds each sub-block's multiples, s in its low
 * four bits and o in its high four.
 *
 *     weight = step_unit * s * code - offset_unit * o
 */
#pragma once

#include "codec/kernels/types/fields.h"

static inline void q2_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ2K *block = bytes;
    uint8_t codes[LARGE_BLOCK] = {0};
    unpack_striped(block->codes, large_pairs, codes);
    float step_unit = unpack_half(block->step_unit), offset_unit = unpack_half(block->offset_unit);
    for (size_t k = 0; k < 16; k++)
        expand_offset(codes + 16 * k, 16, step_unit * (float)(block->multiples[k] & 15),
                      -(offset_unit * (float)(block->multiples[k] >> 4)), weights + 16 * k);
}
