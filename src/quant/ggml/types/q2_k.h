/* Q2_K: 16 sub-blocks of 16 two-bit codes. A byte holds each sub-block's multiples, s in its low
 * four bits and o in its high four.
 *
 *     weight = d * s * code - dmin * o
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void q2_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ2K *block = bytes;
    uint8_t codes[SUPER_BLOCK] = {0};
    unpack_striped(block->codes, super_pairs, codes);
    float d = unpack_half(block->d), dmin = unpack_half(block->dmin);
    for (size_t k = 0; k < 16; k++)
        expand_with_min(codes + 16 * k, 16, d * (float)(block->multiples[k] & 15),
                        -(dmin * (float)(block->multiples[k] >> 4)), weights + 16 * k);
}

static inline void q2_k_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    for (size_t k = 0; k < 16; k++)
        pack_bits(block, offsetof(BlockQ2K, multiples) + k,
                  to_ints(stored->scale_multiples[k]) | to_ints(stored->min_multiples[k]) << 4);
    pack_striped(block, offsetof(BlockQ2K, codes), super_pairs, codes);
    pack_half(block, offsetof(BlockQ2K, d), stored->d);
    pack_half(block, offsetof(BlockQ2K, dmin), -stored->dmin);
}

static const StartRange q2_k_starts[] = {{-0.6F, 3}, {-0.4F, 3.4F}, {0, 3.6F},
                                         {0, 2.8F},  {-0.2F, 3.6F}, {-0.6F, 2.6F}};

static const BlockRecipe q2_k_recipe = {
    .length = SUPER_BLOCK,
    .sub_length = 16,
    .bytes = sizeof(BlockQ2K),
    .grid = {GRID_INTEGERS, 0, 3, .scale = STORED_MULTIPLE, .min = STORED_MULTIPLE,
             .lowest_multiple = 0, .highest_multiple = 15},
    .spans = q2_k_starts,
    .start_count = LENGTH(q2_k_starts),
    .plain_start_count = 3,
    .pack = q2_k_pack,
};

static inline void q2_k_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q2_k_recipe, matrix, blocks);
}
