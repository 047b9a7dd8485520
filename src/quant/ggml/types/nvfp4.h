/* NVFP4: 4 sub-blocks of 16 E2M1 floats, each with a scale in E4M3. weight = scale * level
 *
 * Byte i of a sub-block's eight holds codes i and i + 8. */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static const Striping nvfp4_codes = {64, .stripe = 8, .width = 4};

/* A scale has no sign, and ggml takes E4M3's NaN for zero. */
static inline float nvfp4_scale(uint8_t byte)
{
    unsigned exponent = byte >> 3 & 15, fraction = byte & 7;
    if (byte == 0x7F)
        return 0;
    return (float)(exponent ? (8 + fraction) << (exponent - 1) : fraction) * E4M3_LEAST;
}

static inline void nvfp4_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockNvfp4 *block = bytes;
    uint8_t codes[64] = {0};
    unpack_striped(block->codes, nvfp4_codes, codes);
    for (size_t k = 0; k < 4; k++)
        expand_levels(codes + 16 * k, 16, nvfp4_scale(block->scales[k]) / 2, e2m1_doubled,
                      weights + 16 * k);
}

static inline void nvfp4_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    for (size_t k = 0; k < 4; k++)
        pack_bits(block, offsetof(BlockNvfp4, scales) + k, to_e4m3(stored->scale_multiples[k]));
    pack_e2m1(block, offsetof(BlockNvfp4, codes), nvfp4_codes, codes);
}

static const BlockRecipe nvfp4_recipe = {
    .length = 64,
    .sub_length = 16,
    .bytes = sizeof(BlockNvfp4),
    .grid = {GRID_E2M1, -E2M1_MAX, E2M1_MAX, .scale = STORED_E4M3},
    .start_count = LENGTH(scale_steps),
    .plain_start_count = 8,
    .pack = nvfp4_pack,
};

static inline void nvfp4_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&nvfp4_recipe, matrix, blocks);
}
