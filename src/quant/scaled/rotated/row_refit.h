/* Eight bits for a row that is not rotated, in one pass: the weights are rounded so that the peak
 * is the top level, and the step is then fitted to those levels by least squares. A search would
 * gain 2% of a tiny error, and double the time of a conversion. */
#pragma once

#include "quant/scaled/rotated/row_search.h"

enum { BYTE_TOP = 127, BYTE_ZERO = 128 };

typedef struct {
    Floats pulls[SUM_VECTORS], squares[SUM_VECTORS];
} Refit;

/* Takes PARTIAL_SUMS weights. */
INLINE void round_run(const float *weights, float gain, uint8_t *codes, Refit *refit)
{
    UNROLLED
    for (size_t i = 0; i < SUM_VECTORS; i++) {
        Floats steps = row_load(weights + i * LANES) * gain, level = nearest_integer(steps);
        refit->pulls[i] += (steps - level) * level;
        refit->squares[i] += level * level;
        Bytes bytes = to_bytes(to_ints(level) + BYTE_ZERO);
        memcpy(codes + i * LANES, &bytes, sizeof bytes);
    }
}

/* Returns the step. The row may have any length. */
static inline float row_round_and_refit(RotatedRow row, uint8_t *codes)
{
    Refit refit = {0};
    float gain = BYTE_TOP / row.peak;
    size_t left = row.length % PARTIAL_SUMS, whole = row.length - left;
    for (size_t start = 0; start < whole; start += PARTIAL_SUMS)
        round_run(row.weights + start, gain, codes + start, &refit);

    float last[PARTIAL_SUMS] = {0};
    uint8_t last_codes[PARTIAL_SUMS];
    Refit total = refit; /* a copy, so that the loop's can stay in registers */
    memcpy(last, row.weights + whole, left * sizeof(float));
    round_run(last, gain, last_codes, &total);
    memcpy(codes + whole, last_codes, left);
    return (1 + row_total(total.pulls) / fmaxf(row_total(total.squares), 1)) / gain;
}
