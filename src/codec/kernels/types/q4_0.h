/* Q4_0: 32 codes of four bits. weight = step * (code - 8) */
#pragma once

#include "codec/kernels/encode.h"
#include "codec/kernels/types/fields.h"

static inline void q4_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ40 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_centred(codes, SMALL_BLOCK, unpack_half(block->step), 8, weights);
}

static inline void q4_0_pack(const Scales *scales, const Ints *codes, Packed *block)
{
    pack_half(block, offsetof(BlockQ40, step), scales->step_unit);
    pack_striped(block, offsetof(BlockQ40, codes), small_nibbles, codes);
}

static const Start q4_0_starts[] = {{.peak = -8}, {.peak = -8.5F}, {.peak = -7.5F}, {.peak = -7}};

static const Recipe q4_0_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ40),
    .grid = {GRID_CENTRED, -8, 7},
    .emphasis = 1,
    STARTS(q4_0_starts),
    .refits = 1,
    .pack = q4_0_pack,
};

static inline void q4_0_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q4_0_recipe, matrix, blocks);
}
