/* What the decoders share: reading bit fields, and turning codes into weights.
 *
 * Most fields are striped. Successive codes go to the lowest bits of `stripe` successive bytes,
 * the next `stripe` codes to the bits above those, and so on until the bytes are full; then the
 * next `stripe` bytes begin. With two bits a code and a stripe of 32:
 *
 *     bits      7 6   5 4   3 2   1 0
 *     byte 0     96    64    32     0
 *     byte 31   127    95    63    31
 *     byte 32   224   192   160   128
 */
#pragma once

#include "quant/ggml/blocks.h"
#include "quant/simd/lanes.h"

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

/* weight = step * (code - zero) */
INLINE void expand_centred(const uint8_t *restrict codes, size_t count, float scale, int zero,
                           float *restrict weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = scale * (float)(codes[i] - zero);
}

/* weight = step * code + offset */
INLINE void expand_offset(const uint8_t *restrict codes, size_t count, float scale, float min,
                          float *restrict weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = scale * (float)codes[i] + min;
}

/* weight = step * levels[code] */
INLINE void expand_levels(const uint8_t *restrict codes, size_t count, float scale,
                          const float levels[16], float *restrict weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = scale * levels[codes[i]];
}
