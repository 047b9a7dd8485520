/* IQ3_XXS: 8 sub-blocks of eight short vectors. All the 8-bit indices come first, and then each
 * sub-block's sign word. */
#pragma once

#include "quant/ggml/codebook/layouts.h"

static inline void iq3_xxs_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq3Xxs *block = bytes;
    block->d = fields->d;
    for (size_t i = 0; i < 64; i++)
        block->indices[i] = (uint8_t)fields->indices[i];
    for (size_t k = 0; k < 8; k++)
        pack_sign_word(fields, k, block->sign_words[k]);
}

static inline void iq3_xxs_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq3Xxs *block = bytes;
    fields->d = block->d;
    for (size_t i = 0; i < 64; i++)
        fields->indices[i] = block->indices[i];
    for (size_t k = 0; k < 8; k++)
        unpack_sign_word(block->sign_words[k], k, fields);
}

static const CodebookLayout iq3_xxs_format = {
    .sub_length = 32,
    .even_signs = true,
    .landing = 10.9F,
    .pack = iq3_xxs_pack,
    .unpack = iq3_xxs_unpack,
};
