/* Q5_K: 8 sub-blocks of 32 five-bit codes. Each sub-block has six-bit multiples s and o.
 *
 *     weight = d * s * code - dmin * o
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static const Striping q5_k_high = {SUPER_BLOCK, .stripe = 32, .width = 1, .first_bit = 4};

static inline void q5_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ5K *block = bytes;
    uint8_t codes[SUPER_BLOCK] = {0}, scales[8], mins[8];
    unpack_striped(block->low, super_nibbles, codes);
    unpack_striped(block->high, q5_k_high, codes);
    unpack_six_bit_pairs(block->multiples, scales, mins);
    float d = unpack_half(block->d), dmin = unpack_half(block->dmin);
    for (size_t k = 0; k < 8; k++)
        expand_with_min(codes + 32 * k, 32, d * (float)scales[k], -(dmin * (float)mins[k]),
                        weights + 32 * k);
}

static inline void q5_k_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockQ5K, d), stored->d);
    pack_half(block, offsetof(BlockQ5K, dmin), -stored->dmin);
    pack_six_bit_pairs(block, offsetof(BlockQ5K, multiples), stored);
    pack_striped(block, offsetof(BlockQ5K, high), q5_k_high, codes);
    pack_striped(block, offsetof(BlockQ5K, low), super_nibbles, codes);
}

static const StartRange q5_k_starts[] = {{-0.2F, 30.8F}, {0, 29.9F},    {0, 31.2F},
                                         {1.1F, 29.9F},  {0.2F, 30.3F}, {-0.2F, 31.9F},
                                         {-0.4F, 31.2F}, {0.7F, 29.9F}};

static const BlockRecipe q5_k_recipe = {
    .length = SUPER_BLOCK,
    .sub_length = 32,
    .bytes = sizeof(BlockQ5K),
    .grid = {GRID_INTEGERS, 0, 31, .scale = STORED_MULTIPLE, .min = STORED_MULTIPLE,
             .lowest_multiple = 0, .highest_multiple = 63},
    .spans = q5_k_starts,
    .start_count = LENGTH(q5_k_starts),
    .plain_start_count = 5,
    .pack = q5_k_pack,
};

static inline void q5_k_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q5_k_recipe, matrix, blocks);
}
