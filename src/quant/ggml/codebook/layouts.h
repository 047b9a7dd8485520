/* The fields that several codebook types have in common. */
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
