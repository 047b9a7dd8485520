/* Q6_K: 16 sub-blocks of 16 six-bit codes. Each sub-block's multiple s is a signed byte.
 *
 *     weight = step_unit * s * (code - 32)
 */
#pragma once

#include "codec/kernels/types/fields.h"

static const Striping q6_k_low = {LARGE_BLOCK, .stripe = 64, .width = 4};
static const Striping q6_k_high = {LARGE_BLOCK, .stripe = 32, .width = 2, .first_bit = 4};

static inline void q6_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ6K *block = bytes;
    uint8_t codes[LARGE_BLOCK] = {0};
    unpack_striped(block->low, q6_k_low, codes);
    unpack_striped(block->high, q6_k_high, codes);
    float step_unit = unpack_half(block->step_unit);
    for (size_t k = 0; k < 16; k++)
        expand_centred(codes + 16 * k, 16, step_unit * (float)block->multiples[k], 32,
                       weights + 16 * k);
}
