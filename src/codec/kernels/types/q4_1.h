/* Q4_1: 32 codes of four bits. weight = step * code + offset */
#pragma once

#include "codec/kernels/encode.h"
#include "codec/kernels/types/fields.h"

static inline void q4_1_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ41 *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_offset(codes, SMALL_BLOCK, unpack_half(block->step), unpack_half(block->offset),
                  weights);
}

static inline void q4_1_pack(const Scales *scales, const Ints *codes, Packed *block)
{
    pack_half(block, offsetof(BlockQ41, step), scales->step_unit);
    pack_half(block, offsetof(BlockQ41, offset), scales->offset_unit);
    pack_striped(block, offsetof(BlockQ41, codes), small_nibbles, codes);
}

static const Start q4_1_starts[] = {
    {.least = 0.00F, .greatest = 15.00F},  {.least = -0.50F, .greatest = 15.50F},
    {.least = -0.50F, .greatest = 15.00F}, {.least = 0.00F, .greatest = 15.50F},
    {.least = 0.30F, .greatest = 14.70F},  {.least = 0.30F, .greatest = 15.30F},
    {.least = -0.30F, .greatest = 14.70F}};

static const Recipe q4_1_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockQ41),
    .grid = {GRID_OFFSET, 0, 15},
    .emphasis = 1,
    STARTS(q4_1_starts),
    .refits = 1,
    .pack = q4_1_pack,
};

static inline void q4_1_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q4_1_recipe, matrix, blocks);
}
