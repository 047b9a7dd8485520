/* What the packers share: writing the fields that unpack.h reads. `at` is an offset in bytes. */
#pragma once

#include "quant/ggml/recipe.h"
#include "quant/ggml/unpack.h"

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
