/* Multiplies runs of weights by the regular Hadamard matrix H4 (x) H4 (x) ..., scaled to be its own
 * inverse. H4 has -1 on the antidiagonal and 1 elsewhere, and mixes one base-4 digit of the index.
 */
#pragma once

#include "quant/scheme.h"
#include "quant/simd/floats.h"

INLINE void mix_four(Floats *x, size_t stride)
{
    Floats a = x[0], b = x[stride], c = x[2 * stride], d = x[3 * stride];
    Floats half = ((a + b) + (c + d)) * 0.5F;
    x[0] = half - d;
    x[stride] = half - c;
    x[2 * stride] = half - b;
    x[3 * stride] = half - a;
}

INLINE void transpose_four(Floats x[4])
{
    Words in[4] = {(Words)x[0], (Words)x[1], (Words)x[2], (Words)x[3]}, out[4];
    transpose_quads(in, out);
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        x[i] = (Floats)out[i];
}

/* Each quad of lanes takes sixteen weights as a square, and mixes its columns and then its rows. */
INLINE void mix_low_digits(const float *in, float *out)
{
    enum { SQUARE_BYTES = 16 * sizeof(float) };
    for (size_t start = 0; start < HADAMARD_SIZE; start += (size_t)4 * LANES) {
        Floats x[4];
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            x[i] = (Floats)load_quads(in + start + 4 * i, SQUARE_BYTES);
        mix_four(x, 1);
        transpose_four(x);
        mix_four(x, 1);
        transpose_four(x);
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            store_quads(out + start + 4 * i, SQUARE_BYTES, (Words)x[i]);
    }
}

INLINE void mix_high_digits(float *run)
{
    for (size_t start = 0; start < 16; start += LANES) {
        Floats x[16];
        UNROLLED
        for (size_t i = 0; i < 16; i++)
            x[i] = load_floats(run + start + 16 * i);
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            mix_four(x + 4 * i, 1);
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            mix_four(x + i, 4);
        UNROLLED
        for (size_t i = 0; i < 16; i++)
            store_floats(run + start + 16 * i, x[i]);
    }
}

/* In runs of HADAMARD_SIZE. `out` may be `in`. */
static inline void rotate(const float *in, size_t count, float *out)
{
    for (size_t start = 0; start < count; start += HADAMARD_SIZE)
        mix_low_digits(in + start, out + start);
    for (size_t start = 0; start < count; start += HADAMARD_SIZE)
        mix_high_digits(out + start);
}

/* In runs of any power of 4, for other writers' files. */
static inline void rotate_slowly(float *values, size_t count, size_t run)
{
    for (size_t stride = 1; stride < run; stride *= 4) {
        for (size_t start = 0; start < count; start += 4 * stride) {
            for (float *x = values + start; x < values + start + stride; x++) {
                Floats four[4];
                for (size_t i = 0; i < 4; i++)
                    four[i] = splat(x[i * stride]);
                mix_four(four, 1);
                for (size_t i = 0; i < 4; i++)
                    x[i * stride] = four[i][0];
            }
        }
    }
}
