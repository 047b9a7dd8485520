/* Q5_K: 8 sub-blocks of 32 five-bit codes. Each sub-block has six-bit multiples s and o.
 *
 *     weight = step_unit * s * code - offset_unit * o
 */
#pragma once

#include "codec/kernels/encode.h"
#include "codec/kernels/types/fields.h"

static const Striping q5_k_high = {LARGE_BLOCK, .stripe = 32, .width = 1, .first_bit = 4};

static inline void q5_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ5K *block = bytes;
    uint8_t codes[LARGE_BLOCK] = {0}, steps[8], offsets[8];
    unpack_striped(block->low, large_nibbles, codes);
    unpack_striped(block->high, q5_k_high, codes);
    unpack_six_bit_pairs(block->multiples, steps, offsets);
    float step_unit = unpack_half(block->step_unit), offset_unit = unpack_half(block->offset_unit);
    for (size_t k = 0; k < 8; k++)
        expand_offset(codes + 32 * k, 32, step_unit * (float)steps[k],
                      -(offset_unit * (float)offsets[k]), weights + 32 * k);
}

static inline void q5_k_pack(const Scales *scales, const Ints *codes, Packed *block)
{
    pack_half(block, offsetof(BlockQ5K, step_unit), scales->step_unit);
    pack_half(block, offsetof(BlockQ5K, offset_unit), -scales->offset_unit);
    pack_six_bit_pairs(block, offsetof(BlockQ5K, multiples), scales);
    pack_striped(block, offsetof(BlockQ5K, high), q5_k_high, codes);
    pack_striped(block, offsetof(BlockQ5K, low), large_nibbles, codes);
}

static const Start q5_k_starts[] = {
    {.least = 0.00F, .greatest = 31.00F},  {.least = -0.50F, .greatest = 31.50F},
    {.least = -0.50F, .greatest = 31.00F}, {.least = 0.00F, .greatest = 31.50F},
    {.least = 0.30F, .greatest = 30.70F},  {.least = 0.30F, .greatest = 31.30F},
    {.least = -0.30F, .greatest = 30.70F}};

static const Recipe q5_k_recipe = {
    .length = LARGE_BLOCK,
    .sub_length = 32,
    .bytes = sizeof(BlockQ5K),
    .grid = {GRID_OFFSET, 0, 31},
    .lowest_multiple = 0,
    .highest_multiple = 63,
    .emphasis = 1,
    STARTS(q5_k_starts),
    .refits = 1,
    .pack = q5_k_pack,
};

static inline void q5_k_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q5_k_recipe, matrix, blocks);
}
