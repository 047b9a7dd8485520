/* IQ4_NL: 32 codes of four bits. weight = scale * iq4_levels[code] */
#pragma once

#include "quant/ggml/encode.h"
#include "quant/ggml/fields.h"

static inline void iq4_nl_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockIq4Nl *block = bytes;
    uint8_t codes[SMALL_BLOCK] = {0};
    unpack_striped(block->codes, small_nibbles, codes);
    expand_levels(codes, SMALL_BLOCK, unpack_half(block->scale), iq4_levels, weights);
}

static inline void iq4_nl_pack(const BlockScales *stored, const Ints *codes, PackedBlocks *block)
{
    pack_half(block, offsetof(BlockIq4Nl, scale), stored->d);
    pack_striped(block, offsetof(BlockIq4Nl, codes), small_nibbles, codes);
}

static const float iq4_nl_starts[] = {-133, -124, -109, 116, -142, 128,
                                      110,  -117, 89,   -91, 134,  -129};

static const BlockRecipe iq4_nl_recipe = {
    .length = SMALL_BLOCK,
    .sub_length = SMALL_BLOCK,
    .bytes = sizeof(BlockIq4Nl),
    .grid = {GRID_IQ4, -127, 113, .scale = STORED_F16, .sign = SIGN_EITHER},
    .peaks = iq4_nl_starts,
    .start_count = LENGTH(iq4_nl_starts),
    .plain_start_count = 8,
    .pack = iq4_nl_pack,
};

static inline void iq4_nl_encode(const WeightRows *matrix, uint8_t *blocks)
{
    encode_blocks(&iq4_nl_recipe, matrix, blocks);
}
