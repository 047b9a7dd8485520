/* The types of two bits and less, which are decoded but not encoded. */
#pragma once

#include "quant/ggml/codebook/codebook.h"
#include "quant/ggml/fields.h"

/* IQ1_S and IQ1_M store each octet of weights as one of 2048 vectors of -1, 0 and 1:
 *
 *     weights = d * (2 * multiple + 1) * (vector +- 1/8)
 *
 * An index has 8 low bits and 3 high ones, and a multiple has 3 bits. */
INLINE void expand_iq1_octet(const float *vectors, unsigned index, float d, unsigned multiple,
                             bool shifts_down, float *restrict weights)
{
    float scale = d * (float)(2 * multiple + 1), shift = shifts_down ? -0.125F : 0.125F;
    for (size_t i = 0; i < OCTET; i++)
        weights[i] = scale * (vectors[(size_t)index * OCTET + i] + shift);
}

/* A word serves four octets. From its lowest bit: their high bits, the multiple, and the shift's
 * sign. */
static inline void iq1_s_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockIq1S *block = bytes;
    const float *vectors = codebook_iq1_vectors();
    float d = unpack_half(block->d);
    for (size_t octet = 0; octet < SUPER_BLOCK / OCTET; octet++) {
        const uint8_t *stored = block->words[octet / 4];
        unsigned word = stored[0] | (unsigned)stored[1] << 8;
        unsigned index = block->low[octet] | (word >> 3 * (octet % 4) & 7) << 8;
        expand_iq1_octet(vectors, index, d, word >> 12 & 7, word >> 15, weights + octet * OCTET);
    }
}

/* Each octet has a nibble: its high bits, then the shift's sign. Each word has the multiples of
 * four pairs of octets, and above them a quarter of the bits of d. */
static inline void iq1_m_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockIq1M *block = bytes;
    const float *vectors = codebook_iq1_vectors();
    StoredHalf half = {{0}};
    for (size_t k = 0; k < 4; k++)
        half.bytes[k / 2] |= (uint8_t)(block->words[k][1] >> 4 << 4 * (k % 2));
    float d = unpack_half(half);
    for (size_t octet = 0; octet < SUPER_BLOCK / OCTET; octet++) {
        const uint8_t *stored = block->words[octet / 8];
        unsigned word = stored[0] | (unsigned)stored[1] << 8;
        unsigned nibble = block->nibbles[octet / 2] >> 4 * (octet % 2) & 15U;
        expand_iq1_octet(vectors, block->low[octet] | (nibble & 7) << 8, d,
                         word >> 3 * (octet % 8 / 2) & 7, nibble >> 3, weights + octet * OCTET);
    }
}

/* A byte is a fraction of 256, whose digits in base 3 are codes, the most significant first. They
 * are striped over `stripe` bytes. */
INLINE void unpack_trits(const uint8_t *restrict field, size_t stripe, size_t digits,
                         uint8_t *restrict codes)
{
    for (size_t digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (size_t i = 0; i < stripe; i++)
            codes[digit * stripe + i] = (uint8_t)(field[i] * power % 256 * 3 / 256);
}

/* TQ1_0, TQ2_0 and Q2_0: weight = scale * (code - 1) */

static inline void tq1_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockTq10 *block = bytes;
    uint8_t codes[SUPER_BLOCK];
    unpack_trits(block->first, sizeof block->first, 5, codes);
    unpack_trits(block->second, sizeof block->second, 5, codes + 160);
    unpack_trits(block->last, sizeof block->last, 4, codes + 240);
    expand_centred(codes, SUPER_BLOCK, unpack_half(block->scale), 1, weights);
}

static inline void tq2_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockTq20 *block = bytes;
    uint8_t codes[SUPER_BLOCK] = {0};
    unpack_striped(block->codes, (Striping){SUPER_BLOCK, .stripe = 32, .width = 2}, codes);
    expand_centred(codes, SUPER_BLOCK, unpack_half(block->scale), 1, weights);
}

static inline void q2_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ20 *block = bytes;
    uint8_t codes[4 * sizeof block->codes] = {0};
    unpack_striped(block->codes, (Striping){sizeof codes, .stripe = 1, .width = 2}, codes);
    expand_centred(codes, sizeof codes, unpack_half(block->scale), 1, weights);
}

/* Q1_0: weight = scale where its bit is set, and -scale otherwise */
static inline void q1_0_decode(const void *restrict bytes, float *restrict weights)
{
    const BlockQ10 *block = bytes;
    float scale = unpack_half(block->scale);
    for (size_t i = 0; i < 8 * sizeof block->codes; i++)
        weights[i] = block->codes[i / 8] >> i % 8 & 1 ? scale : -scale;
}
