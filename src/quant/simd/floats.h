/* Loads and stores of vectors, the 16-bit floats, and the scan for the greatest magnitude. */
#pragma once

#include "quant/ggml/blocks.h"
#include "quant/simd/lanes.h"

/* The lanes beyond `count` are zero. */
INLINE Floats load_lanes(const float *values, size_t count)
{
    Floats vector = {0};
    if (count == LANES)
        memcpy(&vector, values, sizeof vector);
    else
        memcpy(&vector, values, count * sizeof(float));
    return vector;
}

INLINE void store_lanes(float *values, size_t count, Floats vector)
{
    if (count == LANES)
        memcpy(values, &vector, sizeof vector);
    else
        memcpy(values, &vector, count * sizeof(float));
}

INLINE Floats load_floats(const float *values)
{
    return load_lanes(values, LANES);
}

INLINE void store_floats(float *values, Floats vector)
{
    store_lanes(values, LANES, vector);
}

INLINE Ints load_bytes(const uint8_t *bytes, size_t count)
{
    Bytes some = {0};
    memcpy(&some, bytes, count);
    return from_bytes(some);
}

INLINE void store_bytes(uint8_t *bytes, size_t count, Ints values)
{
    Bytes some = to_bytes(values);
    memcpy(bytes, &some, count);
}

/* Magnitudes order as their bits do, with infinity and then NaN above every number. */
static inline float floats_peak(const float *values, size_t count)
{
    enum { CHAINS = 4, RUN = CHAINS * LANES };
    Ints peaks[CHAINS] = {{0}};
    size_t done = 0;
    for (; done + RUN <= count; done += RUN) {
        UNROLLED
        for (size_t i = 0; i < CHAINS; i++) {
            Ints some;
            memcpy(&some, values + done + i * LANES, sizeof some);
            peaks[i] = greater_ints(peaks[i], some & MAGNITUDE_BITS);
        }
    }
    Ints lanes = greater_ints(greater_ints(peaks[0], peaks[1]), greater_ints(peaks[2], peaks[3]));
    int32_t peak = 0, bits;
    for (size_t i = 0; i < LANES; i++)
        peak = lanes[i] > peak ? lanes[i] : peak;
    for (; done < count; done++) {
        memcpy(&bits, values + done, sizeof bits);
        bits &= MAGNITUDE_BITS;
        peak = bits > peak ? bits : peak;
    }
    float result;
    memcpy(&result, &peak, sizeof result);
    return result;
}

INLINE Floats nearest_half(Floats values)
{
    return from_halves(to_halves(clamp(values, splat(-HALF_MAX), splat(HALF_MAX))));
}

/* Rounds a scale to F16. Subnormal halves are coarse, and a scale that falls well short clips every
 * large weight, so subnormals round away from zero. */
INLINE Floats covering_positive_half(Floats size)
{
    Floats half = nearest_half(size);
    return pick((half < size) & (half < 0x1p-14F), half + 0x1p-24F, half);
}

INLINE Floats covering_half(Floats values)
{
    Floats half = covering_positive_half(magnitude(values));
    return pick(values < 0, -half, half);
}

/* BF16 is the upper half of a float, rounded to nearest, ties to even. */
INLINE Floats nearest_bf16(Floats values)
{
    Words bits = (Words)values;
    return (Floats)((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

INLINE Shorts to_bf16(Floats values)
{
    return __builtin_convertvector((Words)nearest_bf16(values) >> 16, Shorts);
}

INLINE Floats from_bf16(Shorts values)
{
    return (Floats)(widen_shorts(values) << 16);
}

INLINE void narrow_some(Shorts convert(Floats), const float *weights, size_t count, uint8_t *bytes)
{
    Shorts narrow = convert(load_lanes(weights, count));
    memcpy(bytes, &narrow, count * sizeof(uint16_t));
}

INLINE void narrow_all(Shorts convert(Floats), const float *weights, size_t count, uint8_t *bytes)
{
    for (; count >= LANES; count -= LANES, weights += LANES, bytes += sizeof(Shorts))
        narrow_some(convert, weights, LANES, bytes);
    narrow_some(convert, weights, count, bytes);
}

INLINE void widen_some(Floats convert(Shorts), const uint8_t *bytes, size_t count, float *weights)
{
    Shorts narrow = {0};
    memcpy(&narrow, bytes, count * sizeof(uint16_t));
    store_lanes(weights, count, convert(narrow));
}

INLINE void widen_all(Floats convert(Shorts), const uint8_t *bytes, size_t count, float *weights)
{
    for (; count >= LANES; count -= LANES, weights += LANES, bytes += sizeof(Shorts))
        widen_some(convert, bytes, LANES, weights);
    widen_some(convert, bytes, count, weights);
}

static inline void f16_encode(const float *weights, size_t count, void *elements)
{
    narrow_all(to_halves, weights, count, elements);
}

static inline void f16_decode(const void *elements, size_t count, float *weights)
{
    widen_all(from_halves, elements, count, weights);
}

static inline void bf16_encode(const float *weights, size_t count, void *elements)
{
    narrow_all(to_bf16, weights, count, elements);
}

static inline void bf16_decode(const void *elements, size_t count, float *weights)
{
    widen_all(from_bf16, elements, count, weights);
}

static inline void f32_encode(const float *weights, size_t count, void *elements)
{
    memcpy(elements, weights, count * sizeof(float));
}

static inline void f32_decode(const void *elements, size_t count, float *weights)
{
    memcpy(weights, elements, count * sizeof(float));
}

static inline void f64_decode(const void *elements, size_t count, float *weights)
{
    for (size_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, (const uint8_t *)elements + i * sizeof value, sizeof value);
        weights[i] = (float)value;
    }
}
