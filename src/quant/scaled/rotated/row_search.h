/* One symmetric scale for a whole row: searches for the magnitude r that the top level stands for.
 *
 *     scale = r / top,        minimize over r  sum (|w| - scale * min(round(|w| / scale), top))^2
 */
#pragma once

#include "quant/scheme.h"
#include "quant/simd/floats.h"

#include <math.h>

/* Sums over a row do not depend on LANES: every instruction set keeps the same partial sums, and
 * adds them up in the same order. */
enum { PARTIAL_SUMS = 32, SUM_VECTORS = PARTIAL_SUMS / LANES };

/* `partial` holds PARTIAL_SUMS floats, as vectors or not. */
INLINE float row_total(const void *partial)
{
    float sums[PARTIAL_SUMS];
    memcpy(sums, partial, sizeof sums);
    UNROLLED
    for (size_t half = PARTIAL_SUMS / 2; half > 0; half /= 2) {
        UNROLLED
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    }
    return sums[0];
}

typedef struct {
    const float *weights;
    size_t length;
    float peak; /* at least the greatest magnitude, and never near underflow */
} RotatedRow;

/* What rounding leaves when the top level stands for `range`, a share of the peak. */
typedef struct {
    float range;
    float error;
    float slope; /* positive if least squares would lengthen the scale */
} ClipTrial;

INLINE ClipTrial try_range(const RotatedRow *row, float top, float range, bool with_slope)
{
    Floats squares[SUM_VECTORS] = {0}, products[SUM_VECTORS] = {0};
    float gain = top / (range * row->peak);
    for (size_t start = 0; start < row->length; start += PARTIAL_SUMS) {
        UNROLLED
        for (size_t i = 0; i < SUM_VECTORS; i++) {
            Floats steps = magnitude(load_floats(row->weights + start + i * LANES)) * gain;
            Floats level = nearest_integer(lesser(steps, splat(top))), rest = steps - level;
            squares[i] += rest * rest;
            if (with_slope)
                products[i] += rest * level;
        }
    }
    return (ClipTrial){range, row_total(squares) * range * range,
                       with_slope ? row_total(products) : 0};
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
        if (middle.slope > 0)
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

/* Returns the scale. The lowest code is left unused, as GPU kernels expect. */
static inline float row_encode(const QuantScheme *scheme, const RotatedRow *row, uint8_t *codes)
{
    float zero = (float)(1U << (scheme->bits - 1)), top = zero - 1;
    float range = 1;
    if (scheme->range != RANGE_MINMAX)
        range = scheme->bits == 8 ? search_fine_range(row, top) : search_coarse_range(row, top);
    float gain = top / (range * row->peak);
    RotatedRow whole = *row; /* a copy, which the codes cannot overlap */
    for (size_t i = 0; i < whole.length; i += LANES) {
        Floats steps = clamp(load_floats(whole.weights + i) * gain, splat(-top), splat(top));
        store_bytes(codes + i, LANES, to_ints(nearest_integer(steps) + zero));
    }
    return range * row->peak / top;
}

/* Eight bits for a row that is not rotated, in one pass: the weights are rounded so that the
 * peak is the top level, and the scale is then fitted to those levels by least squares. A search
 * would gain 2% of a tiny error, and double the time of a conversion. */

enum { BYTE_TOP = 127, BYTE_ZERO = 128 };

typedef struct {
    Floats products[SUM_VECTORS], squares[SUM_VECTORS];
} RefitSums;

/* Takes PARTIAL_SUMS weights. */
INLINE void round_run(const float *weights, float gain, uint8_t *codes, RefitSums *refit)
{
    UNROLLED
    for (size_t i = 0; i < SUM_VECTORS; i++) {
        Floats steps = load_floats(weights + i * LANES) * gain, level = nearest_integer(steps);
        refit->products[i] += (steps - level) * level;
        refit->squares[i] += level * level;
        store_bytes(codes + i * LANES, LANES, to_ints(level) + BYTE_ZERO);
    }
}

/* Returns the scale. The row may have any length. */
static inline float row_round_and_refit(RotatedRow row, uint8_t *codes)
{
    RefitSums refit = {0};
    float gain = BYTE_TOP / row.peak;
    size_t left = row.length % PARTIAL_SUMS, whole = row.length - left;
    for (size_t start = 0; start < whole; start += PARTIAL_SUMS)
        round_run(row.weights + start, gain, codes + start, &refit);

    float last[PARTIAL_SUMS] = {0};
    uint8_t last_codes[PARTIAL_SUMS];
    RefitSums total = refit; /* a copy, so that the loop's can stay in registers */
    memcpy(last, row.weights + whole, left * sizeof(float));
    round_run(last, gain, last_codes, &total);
    memcpy(codes + whole, last_codes, left);
    return (1 + row_total(total.products) / fmaxf(row_total(total.squares), 1)) / gain;
}
