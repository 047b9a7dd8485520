/* Q8_0: 32 signed bytes. weight = scale * code */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void q8_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ80 *block = bytes;
    float scale = unpack_half(block->scale);
    for (size_t i = 0; i < SMALL_BLOCK; i++)
        weights[i] = scale * (float)block->codes[i];
}

static inline void q8_0_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockQ80, scale), stored->d);
    for (size_t i = 0; i < SMALL_BLOCK; i++)
        pack_bits(block, offsetof(BlockQ80, codes) + i, (codes[i] - 127) & 0xFF);
}

static const float q8_0_starts[] = {127, 126, 124, 125};

static const BlockRecipe q8_0_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ80),
    .grid = {GRID_INTEGERS, -127, 127, .scale = STORED_F16, .sign = SIGN_EITHER},
    .peaks = q8_0_starts,
    .start_count = LENGTH(q8_0_starts),
    .plain_start_count = 3,
    .pack = q8_0_pack,
};

static inline void q8_0_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q8_0_recipe, matrix, blocks);
}
