/* Q6_K: 16 sub-blocks of 16 six-bit codes. Each sub-block's multiple s is a signed byte.
 *
 *     weight = d * s * (code - 32)
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static const Striping q6_k_low = {SUPER_BLOCK, .stripe = 64, .width = 4};
static const Striping q6_k_high = {SUPER_BLOCK, .stripe = 32, .width = 2, .first_bit = 4};

static inline void q6_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ6K *block = bytes;
    uint8_t codes[SUPER_BLOCK] = {0};
    unpack_striped(block->low, q6_k_low, codes);
    unpack_striped(block->high, q6_k_high, codes);
    float d = unpack_half(block->d);
    for (size_t k = 0; k < 16; k++)
        expand_centred(codes + 16 * k, 16, d * (float)block->multiples[k], 32, weights + 16 * k);
}

static inline void q6_k_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_striped(block, offsetof(BlockQ6K, low), q6_k_low, codes);
    pack_striped(block, offsetof(BlockQ6K, high), q6_k_high, codes);
    for (size_t k = 0; k < 16; k++)
        pack_bits(block, offsetof(BlockQ6K, multiples) + k,
                  to_ints(stored->scale_multiples[k]) & 0xFF);
    pack_half(block, offsetof(BlockQ6K, d), stored->d);
}

static const float q6_k_starts[] = {-32, -31, -30, -28.8F, 25, -28, -33.4F, -27};

static const BlockRecipe q6_k_recipe = {
    .length = SUPER_BLOCK,
    .sub_length = 16,
    .bytes = sizeof(BlockQ6K),
    .grid = {GRID_INTEGERS, -32, 31, .scale = STORED_MULTIPLE, .sign = SIGN_EITHER,
             .lowest_multiple = -128, .highest_multiple = 127},
    .peaks = q6_k_starts,
    .start_count = LENGTH(q6_k_starts),
    .plain_start_count = 4,
    .pack = q6_k_pack,
};

static inline void q6_k_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q6_k_recipe, matrix, blocks);
}
