/* Q4_0: 32 codes of four bits. weight = scale * (code - 8) */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void q4_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ40 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_centred(codes, SMALL_BLOCK, unpack_half(block->scale), 8, weights);
}

static inline void q4_0_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockQ40, scale), stored->d);
    pack_striped(block, offsetof(BlockQ40, codes), small_nibbles, codes);
}

static const float q4_0_starts[] = {-8.8F, -8.1F, -7.2F, -10,  -6.1F, -7.8F, -8.4F,
                                    -9.2F, -6.8F, 5.2F,  8.4F, -8.6F, -7.6F};

static const BlockRecipe q4_0_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ40),
    .grid = {GRID_INTEGERS, -8, 7, .scale = STORED_F16, .sign = SIGN_EITHER},
    .peaks = q4_0_starts,
    .start_count = LENGTH(q4_0_starts),
    .plain_start_count = 3,
    .pack = q4_0_pack,
};

static inline void q4_0_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q4_0_recipe, matrix, blocks);
}
