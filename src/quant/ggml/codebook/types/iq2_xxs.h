/* IQ2_XXS: 8 sub-blocks, each of four 8-bit indices of long vectors and a sign word. */
#pragma once

#include "quant/ggml/codebook/layouts.h"

static inline void iq2_xxs_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq2Xxs *block = bytes;
    block->d = fields->d;
    for (size_t i = 0; i < 32; i++)
        block->subs[i / 4].indices[i % 4] = (uint8_t)fields->indices[i];
    for (size_t k = 0; k < 8; k++)
        pack_sign_word(fields, k, block->subs[k].sign_word);
}

static inline void iq2_xxs_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq2Xxs *block = bytes;
    fields->d = block->d;
    for (size_t i = 0; i < 32; i++)
        fields->indices[i] = block->subs[i / 4].indices[i % 4];
    for (size_t k = 0; k < 8; k++)
        unpack_sign_word(block->subs[k].sign_word, k, fields);
}

static const CodebookLayout iq2_xxs_format = {
    .sub_length = 32,
    .even_signs = true,
    .landing = 4.6F,
    .pack = iq2_xxs_pack,
    .unpack = iq2_xxs_unpack,
};
