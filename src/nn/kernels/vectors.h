/* Rows of any length as vectors, and functions of them. */
#pragma once

#include "quant/simd/lanes.h"

/* Runs the body for each vector of a row, with `at` its start and `some` the lanes that lie within
 * the row. The body is compiled twice, so that whole vectors pay nothing for the last. */
#define EACH_VECTOR(count, ...)                                                                    \
    do {                                                                                           \
        size_t at = 0;                                                                             \
        for (const size_t some = LANES; at + LANES <= (count); at += LANES) {                      \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if (at < (count)) {                                                                        \
            const size_t some = (count) % LANES;                                                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE Floats load_or(const float *values, size_t some, float padding)
{
    Floats vector = splat(padding);
    memcpy(&vector, values, some * sizeof(float));
    return vector;
}

INLINE Floats load(const float *values, size_t some)
{
    return load_or(values, some, 0);
}

INLINE void store(float *values, size_t some, Floats vector)
{
    memcpy(values, &vector, some * sizeof(float));
}

INLINE float total(Floats vector)
{
    UNROLLED
    for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLLED
        for (int lane = 0; lane < half; lane++)
            vector[lane] += vector[lane + half];
    }
    return vector[0];
}

/* Within two units in the last place. Below e^-60 it is 0, so that no product of it is subnormal,
 * which is slow; it stops growing at e^60. NaN stays NaN. */
INLINE Floats exponential(Floats x)
{
    Ints vanishes = x < -60.0F;
    x = lesser(splat(60), greater(splat(-60), x));
    Floats shifted = x * 1.44269504F + 0x1.8p23F; /* its low bits hold the nearest power of two */
    Floats power = shifted - 0x1.8p23F;
    Floats rest = x - power * 0.693359375F + power * 2.12194440e-4F;
    Floats square = rest * rest;
    Floats series =
        (0.5F + rest * (1 / 6.0F)) +
        square * ((1 / 24.0F + rest * (1 / 120.0F)) + square * (1 / 720.0F + rest * (1 / 5040.0F)));
    Floats scale = (Floats)(((Words)shifted + 127) << 23);
    return (Floats)((Ints)((1 + (rest + square * series)) * scale) & ~vanishes);
}

INLINE Floats hyperbolic_tangent(Floats x)
{
    /* Near 0 the quotient would cancel. */
    Floats square = x * x;
    Floats series = x + x * square * (-1 / 3.0F + square * (2 / 15.0F - square * (17 / 315.0F)));
    return pick(magnitude(x) < 0.125F, series, 1 - 2 / (exponential(x + x) + 1));
}
