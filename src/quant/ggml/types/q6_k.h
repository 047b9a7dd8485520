/* Q6_K: 16 sub-blocks of 16 six-bit codes. Each sub-block's multiple s is a signed byte.
 *
 *     weight = step_unit * s * (code - 32)
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/types/fields.h"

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

static inline void q6_k_pack(const Scales *scales, const Ints *codes, Packed *block)
{
    pack_striped(block, offsetof(BlockQ6K, low), q6_k_low, codes);
    pack_striped(block, offsetof(BlockQ6K, high), q6_k_high, codes);
    for (size_t k = 0; k < 16; k++)
        pack_bits(block, offsetof(BlockQ6K, multiples) + k,
                  to_ints(scales->step_multiples[k]) & 0xFF);
    pack_half(block, offsetof(BlockQ6K, step_unit), scales->step_unit);
}

static const float q6_k_starts[] = {-32, -31, -30, -28.8F, 25, -28, -33.4F, -27};

static const Recipe q6_k_recipe = {
    .length = LARGE_BLOCK,
    .sub_length = 16,
    .bytes = sizeof(BlockQ6K),
    .grid = {GRID_CENTRED, -32, 31},
    .lowest_multiple = -128,
    .highest_multiple = 127,
    .peaks = q6_k_starts,
    .start_count = LENGTH(q6_k_starts),
    .plain_start_count = 4,
    .pack = q6_k_pack,
};

static inline void q6_k_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q6_k_recipe, matrix, blocks);
}
