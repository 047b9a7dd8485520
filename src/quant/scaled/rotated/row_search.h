/* One step for a whole rotated row: searches for the magnitude that the top level stands for. */
#pragma once

#include "quant/scaled/rotated/row_sums.h"
#include "quant/scheme.h"

#include <math.h>

typedef struct {
    const float *weights;
    size_t length;
    float peak; /* at least the greatest magnitude, and never near underflow */
} RotatedRow;

/* What rounding leaves when the top level stands for `range`, a share of the peak. */
typedef struct {
    float range;
    float error;
    float pull; /* positive if least squares would lengthen the step */
} ClipTrial;

INLINE ClipTrial try_range(const RotatedRow *row, float top, float range, bool with_pull)
{
    Floats squares[SUM_VECTORS] = {0}, pulls[SUM_VECTORS] = {0};
    float gain = top / (range * row->peak);
    for (size_t start = 0; start < row->length; start += PARTIAL_SUMS) {
        UNROLLED
        for (size_t i = 0; i < SUM_VECTORS; i++) {
            Floats steps = magnitude(row_load(row->weights + start + i * LANES)) * gain;
            Floats level = nearest_integer(lesser(steps, splat(top))), rest = steps - level;
            squares[i] += rest * rest;
            if (with_pull)
                pulls[i] += rest * level;
        }
    }
    return (ClipTrial){range, row_total(squares) * range * range, with_pull ? row_total(pulls) : 0};
}

static inline ClipTrial better_trial(ClipTrial best, ClipTrial other)
{
    return other.error < best.error ? other : best;
}

/* As a share of the peak. */
static inline float root_mean_square(const RotatedRow *row)
{
    /* With a top level of a quarter, everything rounds to zero. */
    return 4 * sqrtf(try_range(row, 0.25F, 1, false).error / (float)row->length);
}

/* Few levels are best spent on the bulk of the row: for Gaussian weights, on about 2.5 deviations.
 * Bisects between 2 and the peak, on a logarithmic scale. */
static inline float search_coarse_range(const RotatedRow *row, float top)
{
    enum { HALVINGS = 4 };
    ClipTrial best = try_range(row, top, 1, false);
    float low = 2 * root_mean_square(row), high = 1;
    for (int i = 0; i < HALVINGS && low > 0x1p-12F && low < 1; i++) {
        ClipTrial middle = try_range(row, top, sqrtf(low * high), true);
        best = better_trial(best, middle);
        if (middle.pull > 0)
            low = middle.range;
        else
            high = middle.range;
    }
    return best.range;
}

/* With many levels only the peak can be clipped, by a step or two; the rest is luck in rounding. */
static inline float search_fine_range(const RotatedRow *row, float top)
{
    enum { TRIALS = 3 };
    ClipTrial best = {1, INFINITY, 0};
    for (int clipped = 0; clipped < TRIALS; clipped++)
        best = better_trial(best, try_range(row, top, top / (top + (float)clipped), false));
    return best.range;
}

/* Returns the step. The lowest code is left unused, as GPU kernels expect. */
static inline float row_encode(const QuantScheme *scheme, const RotatedRow *row, uint8_t *codes)
{
    float zero = (float)(1U << (scheme->bits - 1)), top = zero - 1;
    float range = scheme->range == RANGE_MINMAX ? 1
                  : scheme->bits == 8           ? search_fine_range(row, top)
                                                : search_coarse_range(row, top);
    float gain = top / (range * row->peak);
    RotatedRow whole = *row; /* a copy, which the codes cannot overlap */
    for (size_t i = 0; i < whole.length; i += LANES) {
        Floats steps = clamp(row_load(whole.weights + i) * gain, splat(-top), splat(top));
        Bytes bytes = to_bytes(to_ints(nearest_integer(steps) + zero));
        memcpy(codes + i, &bytes, sizeof bytes);
    }
    return range * row->peak / top;
}
