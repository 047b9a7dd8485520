#include "encode/error_stats.h"

#include "quant/codec.h"

#include <math.h>
#include <string.h>

/* Sums are doubles because the square of a float may overflow or vanish as a float. */
typedef double FourDoubles __attribute__((vector_size(4 * sizeof(double))));
typedef float FourFloats __attribute__((vector_size(4 * sizeof(float))));
typedef int32_t FourInts __attribute__((vector_size(4 * sizeof(int32_t))));

/* Up to four values, padded with zeros, which change no sum. */
static inline FourFloats load(const float *values, size_t available)
{
    FourFloats lanes = {0};
    if (available >= 4)
        memcpy(&lanes, values, sizeof lanes);
    else
        memcpy(&lanes, values, available * sizeof(float));
    return lanes;
}

static inline FourFloats magnitude(FourFloats values)
{
    return (FourFloats)((FourInts)values & INT32_MAX);
}

static uint64_t count_outliers(const float *weights, size_t columns, float limit)
{
    FourInts count = {0};
    for (size_t i = 0; i < columns; i += 4)
        count -= magnitude(load(weights + i, columns - i)) > limit;
    return (uint64_t)count[0] + (uint64_t)count[1] + (uint64_t)count[2] + (uint64_t)count[3];
}

static void add_row(ErrorStats *stats, const float *weights, const float *decoded, size_t columns)
{
    FourDoubles signal = {0}, noise = {0}, cross = {0};
    FourFloats worst = {0};
    for (size_t i = 0; i < columns; i += 4) {
        FourFloats weight = load(weights + i, columns - i);
        FourFloats copy = load(decoded + i, columns - i);
        FourFloats error = weight - copy;
        FourDoubles w = __builtin_convertvector(weight, FourDoubles);
        FourDoubles e = w - __builtin_convertvector(copy, FourDoubles);
        signal += w * w;
        noise += e * e;
        cross += w * e;
        FourInts worse = magnitude(error) > worst;
        worst = (FourFloats)((worse & (FourInts)magnitude(error)) | (~worse & (FourInts)worst));
    }
    ErrorStats row = {.count = columns};
    for (int lane = 0; lane < 4; lane++) {
        row.signal += signal[lane];
        row.noise += noise[lane];
        row.cross += cross[lane];
        row.peak_error = MAX(row.peak_error, worst[lane]);
    }
    row.outliers = count_outliers(weights, columns, (float)(STATS_OUTLIER * stats_rms(&row)));
    stats_merge(stats, &row);
}

void stats_add(ErrorStats *stats, const float *weights, const float *decoded, size_t rows,
               size_t columns)
{
    stats->peak = fmaxf(stats->peak, codec_peak(weights, rows * columns));
    /* A vector's rows are single elements, which mean nothing alone. */
    if (columns == 1) {
        columns = rows;
        rows = 1;
    }
    for (size_t row = 0; row < rows; row++)
        add_row(stats, weights + row * columns, decoded + row * columns, columns);
}

void stats_add_weighted(ErrorStats *stats, const float *weights, const float *decoded,
                        const float *importance, size_t rows, size_t columns)
{
    FourDoubles signal = {0}, noise = {0};
    for (size_t start = 0; start < rows * columns; start += columns) {
        for (size_t i = 0; i < columns; i += 4) {
            FourDoubles share =
                __builtin_convertvector(load(importance + i, columns - i), FourDoubles);
            FourDoubles w =
                __builtin_convertvector(load(weights + start + i, columns - i), FourDoubles);
            FourDoubles e =
                w - __builtin_convertvector(load(decoded + start + i, columns - i), FourDoubles);
            signal += share * w * w;
            noise += share * e * e;
        }
    }
    for (int lane = 0; lane < 4; lane++) {
        stats->weighted_signal += signal[lane];
        stats->weighted_noise += noise[lane];
    }
}

void stats_merge(ErrorStats *stats, const ErrorStats *other)
{
    stats->count += other->count;
    stats->outliers += other->outliers;
    stats->signal += other->signal;
    stats->noise += other->noise;
    stats->cross += other->cross;
    stats->weighted_signal += other->weighted_signal;
    stats->weighted_noise += other->weighted_noise;
    stats->peak = MAX(stats->peak, other->peak);
    stats->peak_error = MAX(stats->peak_error, other->peak_error);
}

double stats_nmse(const ErrorStats *stats)
{
    return stats->noise == 0 ? 0 : stats->noise / stats->signal;
}

double stats_weighted_nmse(const ErrorStats *stats)
{
    return stats->weighted_signal > 0 ? stats->weighted_noise / stats->weighted_signal
                                      : stats_nmse(stats);
}

double stats_rms(const ErrorStats *stats)
{
    return stats->count ? sqrt(stats->signal / (double)stats->count) : 0;
}

double stats_rmse(const ErrorStats *stats)
{
    return stats->count ? sqrt(stats->noise / (double)stats->count) : 0;
}

double stats_cosine(const ErrorStats *stats)
{
    if (stats->noise == 0)
        return 1;
    double decoded = stats->signal - 2 * stats->cross + stats->noise;
    double lengths = sqrt(stats->signal) * sqrt(MAX(decoded, 0));
    return lengths > 0 ? (stats->signal - stats->cross) / lengths : 0;
}

double stats_mean_nmse(const ErrorStats *stats, size_t count)
{
    MeanError mean = {0};
    for (size_t i = 0; i < count; i++)
        mean_error_add(&mean, stats_nmse(&stats[i]), stats[i].count);
    return mean_error_nmse(&mean);
}

double nmse_decibels(double nmse)
{
    return -10 * log10(nmse);
}

ShortText nmse_text(double nmse)
{
    double percent = 100 * sqrt(nmse);
    if (percent > 0 && percent < 0.005)
        return text_short("<0.01%%");
    int decimals = percent >= 9.995 ? 1 : 2;
    return text_short("%.*f%%", percent == 0 || percent >= 99.95 ? 0 : decimals, percent);
}
