#include "encode/row_sample.h"

#include "base/integers.h"

#include <math.h>

enum { SAMPLE_WEIGHTS = 1 << 18, MAX_RUNS = 512, MIN_RUNS = 8 };

/* Over the network, where each run is a request. */
enum { REMOTE_WEIGHTS = 1 << 16, REMOTE_SHARE = 64, REMOTE_RUNS = 4, REMOTE_WHOLE = 1 << 14 };

static uint64_t sampled_rows(const Encoder *encoder, const View *view)
{
    size_t columns = MAX(view->columns, 1);
    if (encoder->remote_sampling)
        return MAX(MIN(view->rows / REMOTE_SHARE, REMOTE_WEIGHTS / columns), REMOTE_RUNS);
    return MAX(SAMPLE_WEIGHTS / columns, MIN_RUNS);
}

bool sample_is_whole(const Encoder *encoder, const View *view)
{
    return view->rows <= 2 * sampled_rows(encoder, view) ||
           (encoder->remote_sampling && view->rows * view->columns <= REMOTE_WHOLE);
}

/* A run is long enough to hold the start of a span unit. */
static uint64_t least_rows(const TensorEncoding *encoding)
{
    const View *view = encoding->tensor->view;
    return MIN(divide_up(encoding->span_unit, view->columns), view->rows);
}

uint64_t sample_run_count(const TensorEncoding *encoding)
{
    const View *view = encoding->tensor->view;
    if (sample_is_whole(encoding->encoder, view))
        return slice_count(view);
    return CLAMP(sampled_rows(encoding->encoder, view) / least_rows(encoding), 1,
                 encoding->encoder->remote_sampling ? REMOTE_RUNS : MAX_RUNS);
}

/* One run from each of equal stretches of rows. Its place in the stretch is scrambled, because
 * rows follow the period of the attention heads. */
Slice sample_run_at(const TensorEncoding *encoding, uint64_t number)
{
    const View *view = encoding->tensor->view;
    if (sample_is_whole(encoding->encoder, view))
        return slice_at(view, number);
    uint64_t runs = sample_run_count(encoding),
             rows = MAX(sampled_rows(encoding->encoder, view) / runs, least_rows(encoding));
    uint64_t start = view->rows * number / runs, end = view->rows * (number + 1) / runs;
    uint64_t scrambled = (number + 1) * UINT64_C(0x9E3779B97F4A7C15) >> 32;
    return (Slice){start + (scrambled * ((end - start - rows + 1) & UINT32_MAX) >> 32), rows};
}

bool sample_stats(const TensorEncoding *encoding, Scratch *scratch, ErrorStats *stats,
                  GError **error)
{
    for (uint64_t run = 0; run < sample_run_count(encoding); run++)
        if (!encoding_run(encoding, sample_run_at(encoding, run), scratch, stats, error))
            return false;
    return true;
}

static void count_in(uint32_t *bins, double value, double rms)
{
    double position = (rms > 0 ? value / (HISTOGRAM_REACH * rms) + 1 : 1) * HISTOGRAM_BINS / 2;
    if (position >= 0 && position < HISTOGRAM_BINS)
        bins[(int)position]++;
}

bool sample_histograms(const TensorEncoding *encoding, Scratch *scratch, Histograms *histograms,
                       GError **error)
{
    ErrorStats scale = {0};
    if (!sample_stats(encoding, scratch, &scale, error))
        return false;
    double rms = stats_rms(&scale), rmse = stats_rmse(&scale);
    for (uint64_t run = 0; run < sample_run_count(encoding); run++) {
        ErrorStats stats = {0};
        if (!encoding_run(encoding, sample_run_at(encoding, run), scratch, &stats, error))
            return false;
        for (size_t i = 0; i < stats.count; i++) {
            count_in(histograms->weights, scratch->weights[i], rms);
            count_in(histograms->errors, scratch->weights[i] - scratch->decoded[i], rmse);
        }
    }
    return true;
}
