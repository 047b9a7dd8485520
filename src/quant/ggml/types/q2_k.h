/* Q2_K: 16 sub-blocks of 16 two-bit codes. A byte holds each sub-block's multiples, s in its low
 * four bits and o in its high four.
 *
 *     weight = step_unit * s * code - offset_unit * o
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/types/fields.h"

static inline void q2_k_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ2K *block = bytes;
    uint8_t codes[LARGE_BLOCK] = {0};
    unpack_striped(block->codes, large_pairs, codes);
    float step_unit = unpack_half(block->step_unit), offset_unit = unpack_half(block->offset_unit);
    for (size_t k = 0; k < 16; k++)
        expand_offset(codes + 16 * k, 16, step_unit * (float)(block->multiples[k] & 15),
                      -(offset_unit * (float)(block->multiples[k] >> 4)), weights + 16 * k);
}

static inline void q2_k_pack(const Scales *scales, const Ints *codes, Packed *block)
{
    for (size_t k = 0; k < 16; k++)
        pack_bits(block, offsetof(BlockQ2K, multiples) + k,
                  to_ints(scales->step_multiples[k]) | to_ints(scales->offset_multiples[k]) << 4);
    pack_striped(block, offsetof(BlockQ2K, codes), large_pairs, codes);
    pack_half(block, offsetof(BlockQ2K, step_unit), scales->step_unit);
    pack_half(block, offsetof(BlockQ2K, offset_unit), -scales->offset_unit);
}

static const Span q2_k_starts[] = {{-0.6F, 3}, {-0.4F, 3.4F}, {0, 3.6F},
                                   {0, 2.8F},  {-0.2F, 3.6F}, {-0.6F, 2.6F}};

static const Recipe q2_k_recipe = {
    .length = LARGE_BLOCK,
    .sub_length = 16,
    .bytes = sizeof(BlockQ2K),
    .grid = {GRID_OFFSET, 0, 3},
    .lowest_multiple = 0,
    .highest_multiple = 15,
    .spans = q2_k_starts,
    .start_count = LENGTH(q2_k_starts),
    .plain_start_count = 3,
    .pack = q2_k_pack,
};

static inline void q2_k_encode(const Matrix *matrix, uint8_t *blocks)
{
    encode_blocks(&q2_k_recipe, matrix, blocks);
}
