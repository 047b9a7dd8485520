/* MXFP4: 32 E2M1 floats. weight = 2^(exponent - 127) * level */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

#include <math.h>

/* Halving the scale keeps it finite. */
static inline void mxfp4_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockMxfp4 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_levels(codes, SMALL_BLOCK, ldexpf(1, block->exponent - 128), e2m1_doubled, weights);
}

static inline void mxfp4_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_bits(block, offsetof(BlockMxfp4, exponent), (Ints)stored->scale_multiples[0] >> 23);
    pack_e2m1(block, offsetof(BlockMxfp4, codes), small_nibbles, codes);
}

static const BlockRecipe mxfp4_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockMxfp4),
    .grid = {GRID_E2M1, -E2M1_MAX, E2M1_MAX, .scale = STORED_POWER},
    .start_count = 3,
    .plain_start_count = 3,
    .pack = mxfp4_pack,
};

static inline void mxfp4_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&mxfp4_recipe, matrix, blocks);
}
