/* Q5_0: 32 codes of five bits. weight = scale * (code - 16) */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void q5_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ50 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->low, small_nibbles, codes);
    unpack_striped(block->high, small_fifth_bits, codes);
    expand_centred(codes, SMALL_BLOCK, unpack_half(block->scale), 16, weights);
}

static inline void q5_0_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockQ50, scale), stored->d);
    pack_striped(block, offsetof(BlockQ50, high), small_fifth_bits, codes);
    pack_striped(block, offsetof(BlockQ50, low), small_nibbles, codes);
}

static const float q5_0_starts[] = {-16.8F, -16,    -15.2F, -14.2F, 11.8F,  -18,   -13.2F,
                                    -16.4F, -14.8F, 11.4F,  -15.8F, -13.8F, -17.2F};

static const BlockRecipe q5_0_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ50),
    .grid = {GRID_INTEGERS, -16, 15, .scale = STORED_F16, .sign = SIGN_EITHER},
    .peaks = q5_0_starts,
    .start_count = LENGTH(q5_0_starts),
    .plain_start_count = 4,
    .pack = q5_0_pack,
};

static inline void q5_0_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&q5_0_recipe, matrix, blocks);
}
