/* Floats of eight bits, a code in each lane.
 *
 *     E4M3   sign, 4 bits of exponent, 3 of fraction; no infinity, and 0x7F is NaN
 *     E5M2   the upper byte of a half float */
#pragma once

#include "quant/simd/floats.h"

#define E4M3_MAX 448.0F
#define E4M3_LEAST 0x1p-9F

/* The nearest E4M3 number, ties to even. It saturates. */
INLINE Floats nearest_e4m3(Floats values)
{
    values = clamp(values, splat(-E4M3_MAX), splat(E4M3_MAX));
    /* The last bit of the sum is worth an eighth of the value's power of two. */
    Floats power = greater(power_below(values), splat(0x1p-6F));
    Floats large = power * 0x1.8p20F;
    return values + large - large;
}

/* The code of nearest_e4m3, with the value's sign. */
INLINE Ints to_e4m3(Floats values)
{
    Floats size = nearest_e4m3(magnitude(values));
    Ints normal = ((Ints)size >> 20) - ((127 - 7) << 3);
    return pick_ints(size < 0x1p-6F, to_ints(size * 0x1p9F), normal) | ((Ints)values >> 24 & 0x80);
}

INLINE Floats from_e4m3(Ints codes)
{
    Ints size = codes & 0x7F;
    Ints normal = (size << 20) + ((127 - 7) << 23), subnormal = (Ints)(to_floats(size) * 0x1p-9F);
    Ints not_a_number = (size == 0x7F) & 0x7FC00000, sign = (Ints)((Words)codes >> 7 << 31);
    return (Floats)(pick_ints(size < 8, subnormal, normal) | not_a_number | sign);
}

INLINE Floats from_e5m2(Ints codes)
{
    return from_halves(__builtin_convertvector(codes << 8, Shorts));
}

INLINE void widen_bytes(Floats convert(Ints), const uint8_t *bytes, size_t count, float *values)
{
    for (; count >= LANES; count -= LANES, values += LANES, bytes += LANES)
        store_floats(values, convert(load_bytes(bytes, LANES)));
    store_lanes(values, count, convert(load_bytes(bytes, count)));
}

static inline void e4m3_decode(const void *elements, size_t count, float *weights)
{
    widen_bytes(from_e4m3, elements, count, weights);
}

static inline void e5m2_decode(const void *elements, size_t count, float *weights)
{
    widen_bytes(from_e5m2, elements, count, weights);
}
