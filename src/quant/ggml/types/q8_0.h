/* Q8_0: 32 signed bytes. weight = step * code */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/types/fields.h"

static inline void q8_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ80 *block = bytes;
    float step = unpack_half(block->step);
    for (size_t i = 0; i < SMALL_BLOCK; i++)
        weights[i] = step * (float)block->codes[i];
}

static inline void q8_0_pack(const Scales *scales, const Ints *codes, Packed *block)
{
    pack_half(block, offsetof(BlockQ80, step), scales->step_unit);
    for (size_t i = 0; i < SMALL_BLOCK; i++)
        pack_bits(block, offsetof(BlockQ80, codes) + i, (codes[i] - 127) & 0xFF);
}

static const float q8_0_starts[] = {127, 126, 124, 125};

static const Recipe q8_0_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ80),
    .grid = {GRID_CENTRED, -127, 127},
    .peaks = q8_0_starts,
    .start_count = LENGTH(q8_0_starts),
    .plain_start_count = 3,
    .pack = q8_0_pack,
};

static inline void q8_0_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q8_0_recipe, matrix, blocks);
}
