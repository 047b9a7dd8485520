/* The bits of each codebook type, after the fields that several of them have in common. */
#pragma once

#include "quant/ggml/codebook/codebook.h"

#include <string.h>

/* Seven signs are stored, and the eighth makes the number of negative weights even. */
enum { STORED_SIGNS = 0x7F };

static inline uint8_t complete_signs(uint32_t bits)
{
    uint32_t stored = bits & STORED_SIGNS;
    return (uint8_t)(stored | (uint32_t)__builtin_parity(stored) << 7);
}

/* Two multiples to a byte, the first in its low bits. */
static inline void pack_multiples(const CodebookFields *fields, size_t count, uint8_t *bytes)
{
    for (size_t k = 0; k < count; k++)
        bytes[k / 2] |= (uint8_t)(fields->multiples[k] << k % 2 * 4);
}

static inline void unpack_multiples(const uint8_t *bytes, size_t count, CodebookFields *fields)
{
    for (size_t k = 0; k < count; k++)
        fields->multiples[k] = bytes[k / 2] >> k % 2 * 4 & 15;
}

/* A word for sub-block k, low byte first: seven signs for each of four octets, then the multiple.
 */
static inline void pack_sign_word(const CodebookFields *fields, size_t k, uint8_t bytes[4])
{
    uint32_t word = (uint32_t)fields->multiples[k] << 28;
    for (size_t i = 0; i < 4; i++)
        word |= (uint32_t)(fields->signs[4 * k + i] & STORED_SIGNS) << 7 * i;
    for (size_t i = 0; i < 4; i++)
        bytes[i] = (uint8_t)(word >> 8 * i);
}

static inline void unpack_sign_word(const uint8_t bytes[4], size_t k, CodebookFields *fields)
{
    uint32_t word = 0;
    for (size_t i = 0; i < 4; i++)
        word |= (uint32_t)bytes[i] << 8 * i;
    fields->multiples[k] = (uint8_t)(word >> 28);
    for (size_t i = 0; i < 4; i++)
        fields->signs[4 * k + i] = complete_signs(word >> 7 * i);
}

/* A byte for each index, and its further bits in 64 bits of their own, from the lowest. */
static inline void pack_long_indices(const CodebookFields *fields, size_t count, uint8_t *low,
                                     uint8_t high[8])
{
    size_t width = 64 / count;
    for (size_t i = 0; i < count; i++) {
        low[i] = (uint8_t)fields->indices[i];
        high[i * width / 8] |= (uint8_t)(fields->indices[i] >> 8 << i * width % 8);
    }
}

static inline void unpack_long_indices(const uint8_t *low, const uint8_t high[8], size_t count,
                                       CodebookFields *fields)
{
    size_t width = 64 / count;
    for (size_t i = 0; i < count; i++)
        fields->indices[i] =
            (uint16_t)(low[i] | (high[i * width / 8] >> i * width % 8 & ((1 << width) - 1)) << 8);
}

/* IQ2_XXS: 8 sub-blocks, each of four 8-bit indices of long vectors and a sign word. */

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

static const CodebookLayout iq2_xxs_layout = {
    .sub_length = 32,
    .even_signs = true,
    .landing = 4.6F,
    .pack = iq2_xxs_pack,
    .unpack = iq2_xxs_unpack,
};

/* IQ2_XS: 16 sub-blocks of two long vectors. Each has 16 bits, low byte first: a 9-bit index, and
 * seven signs above it. */

static inline void iq2_xs_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq2Xs *block = bytes;
    block->d = fields->d;
    pack_multiples(fields, 16, block->multiples);
    for (size_t i = 0; i < 32; i++) {
        block->octets[i][0] = (uint8_t)fields->indices[i];
        block->octets[i][1] = (uint8_t)(fields->indices[i] >> 8 | fields->signs[i] << 1);
    }
}

static inline void iq2_xs_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq2Xs *block = bytes;
    fields->d = block->d;
    unpack_multiples(block->multiples, 16, fields);
    for (size_t i = 0; i < 32; i++) {
        fields->indices[i] = (uint16_t)(block->octets[i][0] | (block->octets[i][1] & 1) << 8);
        fields->signs[i] = complete_signs(block->octets[i][1] >> 1);
    }
}

static const CodebookLayout iq2_xs_layout = {
    .sub_length = 16,
    .even_signs = true,
    .landing = 4.6F,
    .pack = iq2_xs_pack,
    .unpack = iq2_xs_unpack,
};

/* IQ2_S: 16 sub-blocks of two long vectors, with 10-bit indices and every sign. */

static inline void iq2_s_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq2S *block = bytes;
    block->d = fields->d;
    pack_multiples(fields, 16, block->multiples);
    pack_long_indices(fields, 32, block->low, block->high);
    memcpy(block->signs, fields->signs, sizeof block->signs);
}

static inline void iq2_s_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq2S *block = bytes;
    fields->d = block->d;
    unpack_multiples(block->multiples, 16, fields);
    unpack_long_indices(block->low, block->high, 32, fields);
    memcpy(fields->signs, block->signs, sizeof block->signs);
}

static const CodebookLayout iq2_s_layout = {
    .sub_length = 16,
    .landing = 4.6F,
    .pack = iq2_s_pack,
    .unpack = iq2_s_unpack,
};

/* IQ3_XXS: 8 sub-blocks of eight short vectors. All the 8-bit indices come first, and then each
 * sub-block's sign word. */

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

static const CodebookLayout iq3_xxs_layout = {
    .sub_length = 32,
    .even_signs = true,
    .landing = 10.9F,
    .pack = iq3_xxs_pack,
    .unpack = iq3_xxs_unpack,
};

/* IQ3_S: 8 sub-blocks of eight short vectors, with 9-bit indices and every sign. */

static inline void iq3_s_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq3S *block = bytes;
    block->d = fields->d;
    pack_multiples(fields, 8, block->multiples);
    pack_long_indices(fields, 64, block->low, block->high);
    memcpy(block->signs, fields->signs, sizeof block->signs);
}

static inline void iq3_s_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq3S *block = bytes;
    fields->d = block->d;
    unpack_multiples(block->multiples, 8, fields);
    unpack_long_indices(block->low, block->high, 64, fields);
    memcpy(fields->signs, block->signs, sizeof block->signs);
}

static const CodebookLayout iq3_s_layout = {
    .sub_length = 32,
    .landing = 10.9F,
    .pack = iq3_s_pack,
    .unpack = iq3_s_unpack,
};
