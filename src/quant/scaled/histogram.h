/* Equal bins of weights or of their magnitudes, and the ranges that are chosen from them. */
#pragma once

#include "quant/scaled/groups/groups.h"

enum { HISTOGRAM_BINS = 2048, HISTOGRAM_MAX_BINS = 8192 };

typedef struct {
    float least, greatest;
} Range;

typedef struct {
    Range range;
    size_t bins;
    bool of_magnitudes;
    struct {
        uint64_t count;
        double sum;
    } filled[HISTOGRAM_MAX_BINS];
} Histogram;

/* The range is not empty, and holds everything that will be added. */
void histogram_start(Histogram *histogram, Range range, size_t bins, bool of_magnitudes);
void histogram_add(Histogram *histogram, const float *weights, size_t count);

/* Trims the ends for as long as the estimated squared error falls, where the range is cut into
 * `steps`. Magnitudes are trimmed only at the top. */
Range histogram_trimmed(const Histogram *histogram, double steps);

/* The cut in a histogram of magnitudes at which `levels` levels lose the least information. */
float histogram_entropy_cut(const Histogram *histogram, size_t levels);

/* The part of `extremes` whose min/max scale costs least on a histogram of weights. */
Range histogram_least_error(const Histogram *histogram, const GroupSpec *spec, Range extremes);
