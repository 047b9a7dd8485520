/* How far decoded weights are from the original ones. */
#pragma once

#include "base/text.h"

/* Sums over weights w and errors e = w - decoded. All zeros is an empty one. */
typedef struct {
    uint64_t count;
    uint64_t outliers; /* weights past STATS_OUTLIER times their row's root mean square */
    double signal;     /* sum of w * w */
    double noise;      /* sum of e * e */
    double cross;      /* sum of w * e */
    /* The first two again, with each column counted by its importance; 0 where it has none. */
    double weighted_signal, weighted_noise;
    float peak;       /* largest |w| */
    float peak_error; /* largest |e| */
} ErrorStats;

enum { STATS_OUTLIER = 4 };

void stats_add(ErrorStats *stats, const float *weights, const float *decoded, size_t rows,
               size_t columns);
/* Adds to the weighted sums alone. */
void stats_add_weighted(ErrorStats *stats, const float *weights, const float *decoded,
                        const float *importance, size_t rows, size_t columns);
void stats_merge(ErrorStats *stats, const ErrorStats *other);

/* Normalised mean squared error: noise / signal, and 0 where there is no noise. */
double stats_nmse(const ErrorStats *stats);
/* Weighted by importance, where there is any. */
double stats_weighted_nmse(const ErrorStats *stats);
double stats_rms(const ErrorStats *stats);
double stats_rmse(const ErrorStats *stats);
double stats_cosine(const ErrorStats *stats);

/* A model's error is the mean of its tensors' NMSE, each counted by its number of weights. Pooling
 * the sums instead would let a few tensors with large values, such as norms, hide the rest. */
typedef struct {
    double weighted_nmse;
    double weights;
} MeanError;

static inline void mean_error_add(MeanError *mean, double nmse, uint64_t weights)
{
    mean->weighted_nmse += nmse * (double)weights;
    mean->weights += (double)weights;
}

static inline double mean_error_nmse(const MeanError *mean)
{
    return mean->weights > 0 ? mean->weighted_nmse / mean->weights : 0;
}

/* That mean, of these tensors. */
double stats_mean_nmse(const ErrorStats *stats, size_t count);

/* Signal-to-noise ratio in decibels; infinite where there is no error. */
double nmse_decibels(double nmse);

/* The error as people are shown it: its root mean square, as a percentage of the weights'. */
ShortText nmse_text(double nmse);
