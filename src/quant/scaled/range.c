#include "quant/scaled/range.h"

#include "quant/scaled/rank.h"

#include <glib.h>

struct RangeFinder {
    RangeMethod method;
    double percentile;
    Scheme scheme;
    Range range;
    bool done;
    Rank low, high;       /* for percentiles; `low` only with an offset */
    Histogram *histogram; /* for the other methods */
};

RangeFinder *range_finder_new(const Coding *coding)
{
    bool whole = coding->grain == GRAIN_TENSOR, has_offset = levels_have_offset(coding->levels);
    if (coding->range == RANGE_MINMAX || coding->range == RANGE_MOVING_AVERAGE ||
        (coding->range == RANGE_MSE && !whole))
        return NULL;
    RangeFinder *finder = g_new(RangeFinder, 1);
    *finder = (RangeFinder){
        .method = coding->range, .percentile = coding->percentile, .scheme = scheme_of(coding)};
    if (coding->range != RANGE_PERCENTILE) {
        finder->histogram = g_new(Histogram, 1);
        return finder;
    }
    /* A pass over a tensor reads it again, whereas a group is in the cache. */
    unsigned digit_bits = whole ? 16 : 8;
    finder->high = rank_new(digit_bits, !has_offset);
    if (has_offset)
        finder->low = rank_new(digit_bits, false);
    return finder;
}

void range_finder_free(RangeFinder *finder)
{
    if (!finder)
        return;
    rank_clear(&finder->low);
    rank_clear(&finder->high);
    g_free(finder->histogram);
    g_free(finder);
}

static uint64_t place_of(double percentile, uint64_t count)
{
    double place = percentile * (double)count / 100;
    return place > 0 ? MIN((uint64_t)place, count - 1) : 0;
}

static void start_percentiles(RangeFinder *finder, uint64_t count)
{
    uint64_t low = place_of(100 - finder->percentile, count);
    uint64_t high = place_of(finder->percentile, count);
    finder->done = low == 0 && high == count - 1;
    rank_start(&finder->low, low);
    rank_start(&finder->high, high);
}

static void start_histogram(RangeFinder *finder, uint64_t count)
{
    enum { FEWEST_BINS = 16, WEIGHTS_IN_BIN = 4 };
    Range range = finder->range;
    if (finder->method == RANGE_MSE) {
        histogram_start(finder->histogram, range, HISTOGRAM_MAX_BINS, false);
        return;
    }
    bool of_magnitudes =
        finder->method == RANGE_ENTROPY || !levels_have_offset(finder->scheme.levels);
    if (of_magnitudes)
        range = (Range){0, MAX(-range.least, range.greatest)};
    else if (finder->scheme.levels == LEVELS_ZERO_POINT)
        range = (Range){MIN(range.least, 0), MAX(range.greatest, 0)};
    histogram_start(finder->histogram, range,
                    CLAMP(count / WEIGHTS_IN_BIN, FEWEST_BINS, HISTOGRAM_BINS), of_magnitudes);
}

void range_finder_start(RangeFinder *finder, Range extremes, uint64_t count)
{
    finder->range = extremes;
    finder->done = extremes.least == extremes.greatest;
    if (!finder->done)
        (finder->histogram ? start_histogram : start_percentiles)(finder, count);
}

bool range_finder_done(const RangeFinder *finder, Range *range)
{
    *range = finder->range;
    return finder->done;
}

void range_finder_add(RangeFinder *finder, const float *weights, size_t count)
{
    if (finder->histogram)
        histogram_add(finder->histogram, weights, count);
    if (finder->low.counts)
        rank_add(&finder->low, weights, count);
    if (finder->high.counts)
        rank_add(&finder->high, weights, count);
}

static Range cut_at(Range range, float magnitude)
{
    return (Range){CLAMP(range.least, -magnitude, magnitude),
                   CLAMP(range.greatest, -magnitude, magnitude)};
}

static void end_percentile_pass(RangeFinder *finder)
{
    float low = 0, high = 0;
    if (finder->low.counts)
        rank_end_pass(&finder->low, &low);
    finder->done = rank_end_pass(&finder->high, &high);
    if (finder->done)
        finder->range = finder->low.counts ? (Range){MIN(low, high), MAX(low, high)}
                                           : cut_at(finder->range, high);
}

/* How many steps span a histogram. Of FP8's steps, only the subnormal ones shrink with it. */
static double steps_across(const Scheme *scheme)
{
    if (scheme->levels == LEVELS_FP8)
        return 448 * 512;
    return (1 << (levels_have_offset(scheme->levels) ? scheme->bits : scheme->bits - 1)) - 1;
}

static Range range_from_histogram(const RangeFinder *finder)
{
    const Histogram *histogram = finder->histogram;
    if (finder->method == RANGE_MSE)
        return histogram_least_error(histogram, &finder->scheme, finder->range);
    if (finder->method == RANGE_ENTROPY)
        return cut_at(finder->range,
                      histogram_entropy_cut(histogram, (size_t)1 << (finder->scheme.bits - 1)));
    Range trimmed = histogram_trimmed(histogram, steps_across(&finder->scheme));
    return histogram->of_magnitudes ? cut_at(finder->range, trimmed.greatest) : trimmed;
}

void range_finder_end_pass(RangeFinder *finder)
{
    if (!finder->histogram) {
        end_percentile_pass(finder);
        return;
    }
    finder->range = range_from_histogram(finder);
    finder->done = true;
}
