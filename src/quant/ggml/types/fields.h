/* The fields that several types have in common. */
#pragma once

#include "quant/ggml/pack.h"
#include "quant/simd/e2m1.h"

/* In a small block, byte i holds the low four bits of codes i and i + 16. */
static const Striping small_nibbles = {SMALL_BLOCK, .stripe = 16, .width = 4};
/* Bit i of a 32-bit word is the fifth bit of code i. */
static const Striping small_fifth_bits = {SMALL_BLOCK, .stripe = 1, .width = 1, .first_bit = 4};

static const Striping large_pairs = {SUPER_BLOCK, .stripe = 32, .width = 2};
static const Striping large_nibbles = {SUPER_BLOCK, .stripe = 32, .width = 4};

INLINE void pack_e2m1(PackedBlocks *block, size_t at, Striping striping, const Ints *ranks)
{
    Ints bits[2 * SMALL_BLOCK];
    for (size_t i = 0; i < striping.count; i++)
        bits[i] = e2m1_bits(ranks[i]);
    pack_striped(block, at, striping, bits);
}

/* Q4_K and Q5_K have eight step multiples s and eight offset multiples o, of six bits each:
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
        Ints later_step = to_ints(stored->scale_multiples[k + 4]);
        Ints later_offset = to_ints(stored->min_multiples[k + 4]);
        pack_bits(block, at + k, to_ints(stored->scale_multiples[k]) | later_step >> 4 << 6);
        pack_bits(block, at + k + 4, to_ints(stored->min_multiples[k]) | later_offset >> 4 << 6);
        pack_bits(block, at + k + 8, (later_step & 15) | (later_offset & 15) << 4);
    }
}
