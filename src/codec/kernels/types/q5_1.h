/* Q5_1: 32 codes of five bits. weight = step * code + offset */
#pragma once

#include "codec/kernels/encode.h"
#include "codec/kernels/types/fields.h"

static inline void q5_1_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ51 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->low, small_nibbles, codes);
    unpack_striped(block->high, small_fifth_bits, codes);
    expand_offset(codes, SMALL_BLOCK, unpack_half(block->step), unpack_half(block->offset),
                  weights);
}

static inline void q5_1_pack(const Scales *scales, const Ints *codes, Packed *block)
{
    pack_half(block, offsetof(BlockQ51, step), scales->step_unit);
    pack_half(block, offsetof(BlockQ51, offset), scales->offset_unit);
    pack_striped(block, offsetof(BlockQ51, high), small_fifth_bits, codes);
    pack_striped(block, offsetof(BlockQ51, low), small_nibbles, codes);
}

static const Start q5_1_starts[] = {
    {.least = 0.00F, .greatest = 31.00F},  {.least = -0.50F, .greatest = 31.50F},
    {.least = -0.50F, .greatest = 31.00F}, {.least = 0.00F, .greatest = 31.50F},
    {.least = 0.30F, .greatest = 30.70F},  {.least = 0.30F, .greatest = 31.30F},
    {.least = -0.30F, .greatest = 30.70F}};

static const Recipe q5_1_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ51),
    .grid = {GRID_OFFSET, 0, 31},
    .emphasis = 1,
    STARTS(q5_1_starts),
    .refits = 1,
    .pack = q5_1_pack,
};

static inline void q5_1_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q5_1_recipe, matrix, blocks);
}
