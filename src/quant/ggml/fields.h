/* Reads and writes the bit fields of blocks. `at` is an offset in bytes.
 *
 * Most fields are striped. Successive codes go to the lowest bits of `stripe` successive bytes,
 * the next `stripe` codes to the bits above those, and so on until the bytes are full; then the
 * next `stripe` bytes begin. With two bits a code and a stripe of 32:
 *
 *     bits      7 6   5 4   3 2   1 0
 *     byte 0     96    64    32     0
 *     byte 31   127    95    63    31
 *     byte 32   224   192   160   128 */
#pragma once

#include "quant/ggml/recipe.h"
#include "quant/simd/e2m1.h"

/* Which bits of each code a field holds, and how. */
typedef struct {
    size_t count; /* of codes */
    size_t stripe;
    unsigned width, first_bit;
} Striping;

/* Adds the field's bits to codes that start at zero. */
INLINE void unpack_striped(const uint8_t *restrict field, Striping striping,
                           uint8_t *restrict codes)
{
    size_t per_byte = 8 / striping.width, runs = striping.count / striping.stripe;
    unsigned mask = (1U << striping.width) - 1;
    UNROLLED
    for (size_t run = 0; run < runs; run++) {
        const uint8_t *bytes = field + run / per_byte * striping.stripe;
        size_t shift = run % per_byte * striping.width;
        for (size_t i = 0; i < striping.stripe; i++)
            codes[run * striping.stripe + i] |=
                (uint8_t)((bytes[i] >> shift & mask) << striping.first_bit);
    }
}

INLINE float unpack_half(StoredHalf half)
{
    return from_halves((Shorts){(uint16_t)(half.bytes[0] | half.bytes[1] << 8)})[0];
}

/* weight = scale * (code - zero) */
INLINE void expand_centred(const uint8_t *restrict codes, size_t count, float scale, int zero,
                           float *restrict weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = scale * (float)(codes[i] - zero);
}

/* weight = scale * code + min */
INLINE void expand_with_min(const uint8_t *restrict codes, size_t count, float scale, float min,
                            float *restrict weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = scale * (float)codes[i] + min;
}

/* weight = scale * levels[code] */
INLINE void expand_levels(const uint8_t *restrict codes, size_t count, float scale,
                          const float levels[16], float *restrict weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = scale * levels[codes[i]];
}

/* The bits must lie within one aligned word. */
INLINE void pack_bits(PackedBlocks *block, size_t at, Ints bits)
{
    block->words[at / 4] |= (Words)bits << (uint32_t)(8 * (at % 4));
}

INLINE void pack_half(PackedBlocks *block, size_t at, Floats values)
{
    pack_bits(block, at, __builtin_convertvector(to_halves(values), Ints));
}

/* Byte `index` of a striped field. */
INLINE Ints striped_byte(Striping striping, const Ints *codes, size_t index)
{
    size_t per_byte = 8 / striping.width;
    const Ints *first =
        codes + index / striping.stripe * striping.stripe * per_byte + index % striping.stripe;
    Ints byte = {0};
    UNROLLED
    for (size_t i = 0; i < per_byte; i++) {
        Ints bits =
            first[i * striping.stripe] >> (int)striping.first_bit & ((1 << striping.width) - 1);
        byte |= bits << (int)(i * striping.width);
    }
    return byte;
}

INLINE void pack_striped(PackedBlocks *block, size_t at, Striping striping, const Ints *codes)
{
    UNROLLED
    for (size_t i = 0; i < striping.count * striping.width / 8; i++)
        pack_bits(block, at + i, striped_byte(striping, codes, i));
}

INLINE void biased_multiples(const Floats *multiples, size_t count, int bias, Ints *biased)
{
    for (size_t k = 0; k < count; k++)
        biased[k] = to_ints(multiples[k]) + bias;
}

/* In a small block, byte i holds the low four bits of codes i and i + 16. */
static const Striping small_nibbles = {SMALL_BLOCK, .stripe = 16, .width = 4};
/* Bit i of a 32-bit word is the fifth bit of code i. */
static const Striping small_fifth_bits = {SMALL_BLOCK, .stripe = 1, .width = 1, .first_bit = 4};

static const Striping super_pairs = {SUPER_BLOCK, .stripe = 32, .width = 2};
static const Striping super_nibbles = {SUPER_BLOCK, .stripe = 32, .width = 4};

INLINE void pack_e2m1(PackedBlocks *block, size_t at, Striping striping, const Ints *ranks)
{
    Ints bits[2 * SMALL_BLOCK];
    for (size_t i = 0; i < striping.count; i++)
        bits[i] = e2m1_bits(ranks[i]);
    pack_striped(block, at, striping, bits);
}

/* Q4_K and Q5_K have eight scale multiples s and eight min multiples o, of six bits each:
 *
 *     bits             7 6            5 4      3 2 1 0
 *     byte k       s[k+4] >> 4     |        s[k]             k from 0 to 3
 *     byte k + 4   o[k+4] >> 4     |        o[k]
 *     byte k + 8          o[k+4] & 15        | s[k+4] & 15
 */
INLINE void unpack_six_bit_pairs(const uint8_t field[12], uint8_t scales[8], uint8_t mins[8])
{
    for (size_t k = 0; k < 4; k++) {
        scales[k] = field[k] & 63;
        mins[k] = field[k + 4] & 63;
        scales[k + 4] = (uint8_t)((field[k + 8] & 15) | field[k] >> 6 << 4);
        mins[k + 4] = (uint8_t)(field[k + 8] >> 4 | field[k + 4] >> 6 << 4);
    }
}

INLINE void pack_six_bit_pairs(PackedBlocks *block, size_t at, const BlockScales *stored)
{
    for (size_t k = 0; k < 4; k++) {
        Ints later_scale = to_ints(stored->scale_multiples[k + 4]);
        Ints later_min = to_ints(stored->min_multiples[k + 4]);
        pack_bits(block, at + k, to_ints(stored->scale_multiples[k]) | later_scale >> 4 << 6);
        pack_bits(block, at + k + 4, to_ints(stored->min_multiples[k]) | later_min >> 4 << 6);
        pack_bits(block, at + k + 8, (later_scale & 15) | (later_min & 15) << 4);
    }
}
