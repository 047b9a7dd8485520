/* IQ4_XS: 8 sub-blocks of 32 four-bit codes, each laid out as in IQ4_NL. Each sub-block has a
 * six-bit multiple s, whose low four and high two bits are in separate fields.
 *
 *     weight = d * (s - 32) * iq4_levels[code]
 */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static const Striping iq4_xs_codes = {SUPER_BLOCK, .stripe = 16, .width = 4};
static const Striping iq4_xs_multiples_low = {8, .stripe = 1, .width = 4};
static const Striping iq4_xs_multiples_high = {8, .stripe = 1, .width = 2, .first_bit = 4};

static inline void iq4_xs_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockIq4Xs *block = bytes;
    uint8_t codes[SUPER_BLOCK] = {0}, multiples[8] = {0};
    unpack_striped(block->codes, iq4_xs_codes, codes);
    unpack_striped(block->multiples_low, iq4_xs_multiples_low, multiples);
    unpack_striped(block->multiples_high, iq4_xs_multiples_high, multiples);
    float d = unpack_half(block->d);
    for (size_t k = 0; k < 8; k++)
        expand_levels(codes + 32 * k, 32, d * (float)(multiples[k] - 32), iq4_levels,
                      weights + 32 * k);
}

static inline void iq4_xs_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    Ints multiples[8];
    biased_multiples(stored->scale_multiples, 8, 32, multiples);
    pack_half(block, offsetof(BlockIq4Xs, d), stored->d);
    pack_striped(block, offsetof(BlockIq4Xs, multiples_high), iq4_xs_multiples_high, multiples);
    pack_striped(block, offsetof(BlockIq4Xs, multiples_low), iq4_xs_multiples_low, multiples);
    pack_striped(block, offsetof(BlockIq4Xs, codes), iq4_xs_codes, codes);
}

static const float iq4_xs_starts[] = {-133, -124, -109, 116, -142, 128,
                                      110,  -117, 89,   -91, 134,  -129};

static const BlockRecipe iq4_xs_recipe = {
    .length = SUPER_BLOCK,
    .sub_length = 32,
    .bytes = sizeof(BlockIq4Xs),
    .grid = {GRID_IQ4, -127, 113, .scale = STORED_MULTIPLE, .sign = SIGN_EITHER,
             .lowest_multiple = -32, .highest_multiple = 31},
    .peaks = iq4_xs_starts,
    .start_count = LENGTH(iq4_xs_starts),
    .plain_start_count = 8,
    .pack = iq4_xs_pack,
};

static inline void iq4_xs_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&iq4_xs_recipe, matrix, blocks);
}
