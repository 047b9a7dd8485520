/* Q4_K: 8 sub-blocks of 32 four-bit codes. Each sub-block has six-bit multiples s and o.
 *
 *     weight = d * s * code - dmin * o
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void q4_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ4K *block = bytes;
    uint8_t codes[SUPER_BLOCK] = {0}, scales[8], mins[8];
    unpack_striped(block->codes, super_nibbles, codes);
    unpack_six_bit_pairs(block->multiples, scales, mins);
    float d = unpack_half(block->d), dmin = unpack_half(block->dmin);
    for (size_t k = 0; k < 8; k++)
        expand_with_min(codes + 32 * k, 32, d * (float)scales[k], -(dmin * (float)mins[k]),
                        weights + 32 * k);
}

static inline void q4_k_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockQ4K, d), stored->d);
    pack_half(block, offsetof(BlockQ4K, dmin), -stored->dmin);
    pack_six_bit_pairs(block, offsetof(BlockQ4K, multiples), stored);
    pack_striped(block, offsetof(BlockQ4K, codes), super_nibbles, codes);
}

static const StartRange q4_k_starts[] = {{-0.6F, 15},    {0, 13.9F}, {0, 15},      {0, 15.6F},
                                         {-0.4F, 15.4F}, {0, 14.3F}, {1.1F, 13.9F}};

static const BlockRecipe q4_k_recipe = {
    .length = SUPER_BLOCK,
    .sub_length = 32,
    .bytes = sizeof(BlockQ4K),
    .grid = {GRID_INTEGERS, 0, 15, .scale = STORED_MULTIPLE, .min = STORED_MULTIPLE,
             .lowest_multiple = 0, .highest_multiple = 63},
    .spans = q4_k_starts,
    .start_count = LENGTH(q4_k_starts),
    .plain_start_count = 6,
    .pack = q4_k_pack,
};

static inline void q4_k_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q4_k_recipe, matrix, blocks);
}
