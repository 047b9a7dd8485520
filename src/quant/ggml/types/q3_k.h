/* Q3_K: 16 sub-blocks of 16 three-bit codes. Each sub-block has a six-bit multiple s: eight bytes
 * hold their low four bits, and four more their high two.
 *
 *     weight = d * (s - 32) * (code - 4)
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static const Striping q3_k_high = {SUPER_BLOCK, .stripe = 32, .width = 1, .first_bit = 2};
static const Striping q3_k_multiples_low = {16, .stripe = 8, .width = 4};
static const Striping q3_k_multiples_high = {16, .stripe = 4, .width = 2, .first_bit = 4};

static inline void q3_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ3K *block = bytes;
    uint8_t codes[SUPER_BLOCK] = {0}, multiples[16] = {0};
    unpack_striped(block->low, super_pairs, codes);
    unpack_striped(block->high, q3_k_high, codes);
    unpack_striped(block->multiples, q3_k_multiples_low, multiples);
    unpack_striped(block->multiples + 8, q3_k_multiples_high, multiples);
    float d = unpack_half(block->d);
    for (size_t k = 0; k < 16; k++)
        expand_centred(codes + 16 * k, 16, d * (float)(multiples[k] - 32), 4, weights + 16 * k);
}

static inline void q3_k_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    Ints multiples[16];
    biased_multiples(stored->scale_multiples, 16, 32, multiples);
    pack_striped(block, offsetof(BlockQ3K, high), q3_k_high, codes);
    pack_striped(block, offsetof(BlockQ3K, low), super_pairs, codes);
    pack_striped(block, offsetof(BlockQ3K, multiples), q3_k_multiples_low, multiples);
    pack_striped(block, offsetof(BlockQ3K, multiples) + 8, q3_k_multiples_high, multiples);
    pack_half(block, offsetof(BlockQ3K, d), stored->d);
}

static const float q3_k_starts[] = {-4.8F, -4.1F, -3.1F, -6, 4.4F, -3.7F, 5, 2.8F};

static const BlockRecipe q3_k_recipe = {
    .length = SUPER_BLOCK,
    .sub_length = 16,
    .bytes = sizeof(BlockQ3K),
    .grid = {GRID_INTEGERS, -4, 3, .scale = STORED_MULTIPLE, .sign = SIGN_EITHER,
             .lowest_multiple = -32, .highest_multiple = 31},
    .peaks = q3_k_starts,
    .start_count = LENGTH(q3_k_starts),
    .plain_start_count = 3,
    .pack = q3_k_pack,
};

static inline void q3_k_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q3_k_recipe, matrix, blocks);
}
