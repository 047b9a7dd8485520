/* Q5_K: 8 sub-blocks of 32 five-bit codes. Each sub-block has six-bit multiples s and o.
 *
 *     weight = step_unit * s * code - offset_unit * o
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/types/fields.h"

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

static const Span q5_k_starts[] = {{-0.2F, 30.8F}, {0, 29.9F},     {0, 31.2F},     {1.1F, 29.9F},
                                   {0.2F, 30.3F},  {-0.2F, 31.9F}, {-0.4F, 31.2F}, {0.7F, 29.9F}};

static const Recipe q5_k_recipe = {
    .length = LARGE_BLOCK,
    .sub_length = 32,
    .bytes = sizeof(BlockQ5K),
    .grid = {GRID_OFFSET, 0, 31},
    .lowest_multiple = 0,
    .highest_multiple = 63,
    .spans = q5_k_starts,
    .start_count = LENGTH(q5_k_starts),
    .plain_start_count = 5,
    .pack = q5_k_pack,
};

static inline void q5_k_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q5_k_recipe, matrix, blocks);
}
