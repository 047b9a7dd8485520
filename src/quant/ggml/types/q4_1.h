/* Q4_1: 32 codes of four bits. weight = scale * code + min */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void q4_1_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ41 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_with_min(codes, SMALL_BLOCK, unpack_half(block->scale), unpack_half(block->min),
                    weights);
}

static inline void q4_1_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockQ41, scale), stored->d);
    pack_half(block, offsetof(BlockQ41, min), stored->dmin);
    pack_striped(block, offsetof(BlockQ41, codes), small_nibbles, codes);
}

static const StartRange q4_1_starts[] = {
    {-0.4F, 14.8F}, {-0.2F, 15.2F}, {0.2F, 15.4F}, {1.1F, 15},    {-0.2F, 15.6F},
    {-0.9F, 15.2F}, {-0.2F, 13.9F}, {0.2F, 14.8F}, {1.1F, 13.9F}, {-0.6F, 15.2F},
    {0, 15.9F},     {0.2F, 14.3F},  {0, 15},       {-0.6F, 14.3F}};

static const BlockRecipe q4_1_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ41),
    .grid = {GRID_INTEGERS, 0, 15, .scale = STORED_F16, .min = STORED_F16},
    .spans = q4_1_starts,
    .start_count = LENGTH(q4_1_starts),
    .plain_start_count = 4,
    .pack = q4_1_pack,
};

static inline void q4_1_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q4_1_recipe, matrix, blocks);
}
