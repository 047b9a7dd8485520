/* Q5_1: 32 codes of five bits. weight = scale * code + min */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void q5_1_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ51 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->low, small_nibbles, codes);
    unpack_striped(block->high, small_fifth_bits, codes);
    expand_with_min(codes, SMALL_BLOCK, unpack_half(block->scale), unpack_half(block->min),
                    weights);
}

static inline void q5_1_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockQ51, scale), stored->d);
    pack_half(block, offsetof(BlockQ51, min), stored->dmin);
    pack_striped(block, offsetof(BlockQ51, high), small_fifth_bits, codes);
    pack_striped(block, offsetof(BlockQ51, low), small_nibbles, codes);
}

static const StartRange q5_1_starts[] = {
    {-0.2F, 31},    {0.2F, 31.4F},  {1.1F, 31},    {1.1F, 29.9F}, {-0.4F, 30.8F},
    {0, 31.2F},     {-0.2F, 29.9F}, {0.7F, 29.9F}, {1.1F, 30.3F}, {0.2F, 30.3F},
    {-0.6F, 31.6F}, {-0.9F, 31},    {0.2F, 30.8F}, {-0.2F, 31.9F}};

static const BlockRecipe q5_1_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ51),
    .grid = {GRID_INTEGERS, 0, 31, .scale = STORED_F16, .min = STORED_F16},
    .spans = q5_1_starts,
    .start_count = LENGTH(q5_1_starts),
    .plain_start_count = 4,
    .pack = q5_1_pack,
};

static inline void q5_1_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q5_1_recipe, matrix, blocks);
}
