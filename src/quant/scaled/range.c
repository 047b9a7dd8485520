#include "quant/scaled/range.h"

#include <glib.h>
#include <string.h>

/* Radix selection: finds the value at a place in sorted order, exactly and in fixed memory. Each
 * pass over the values settles one digit of its bits. */
typedef struct {
    unsigned digit_bits; /* 4, 8 or 16 */
    bool of_magnitudes;
    uint64_t *counts;

    uint64_t place; /* among the values that begin with the settled digits */
    uint32_t settled;
    unsigned open_bits;
} RadixSelect;

#define SIGN_BIT UINT32_C(0x80000000)

static RadixSelect radix_select_new(unsigned digit_bits, bool of_magnitudes)
{
    return (RadixSelect){.digit_bits = digit_bits,
                         .of_magnitudes = of_magnitudes,
                         .counts = g_new0(uint64_t, (size_t)1 << digit_bits)};
}

/* `place` counts from 0, and is less than the number of values. */
static void radix_select_start(RadixSelect *rank, uint64_t place)
{
    rank->place = place;
    rank->settled = 0;
    rank->open_bits = 32;
}

static void radix_select_add(RadixSelect *rank, const float *values, size_t count)
{
    uint32_t kept = rank->of_magnitudes ? ~SIGN_BIT : UINT32_MAX, settled = rank->settled, bits;
    unsigned shift = rank->open_bits - rank->digit_bits;
    uint32_t digits = UINT32_C(1) << rank->digit_bits;
    for (size_t i = 0; i < count; i++) {
        memcpy(&bits, values + i, sizeof bits);
        bits &= kept;
        uint32_t key = bits & SIGN_BIT ? ~bits : bits | SIGN_BIT; /* orders as the value does */
        uint32_t digit = (key ^ settled) >> shift;
        if (digit < digits)
            rank->counts[digit]++;
    }
}

/* True once the value is known. */
static bool radix_select_end_pass(RadixSelect *rank, float *value)
{
    uint32_t digits = UINT32_C(1) << rank->digit_bits, digit = 0;
    for (; digit + 1 < digits && rank->place >= rank->counts[digit]; digit++)
        rank->place -= rank->counts[digit];
    memset(rank->counts, 0, digits * sizeof *rank->counts);
    rank->open_bits -= rank->digit_bits;
    rank->settled |= digit << rank->open_bits;
    if (rank->open_bits > 0)
        return false;
    uint32_t bits = rank->settled & SIGN_BIT ? rank->settled & ~SIGN_BIT : ~rank->settled;
    memcpy(value, &bits, sizeof bits);
    return true;
}

struct RangeFinder {
    RangeMethod method;
    double percentile;
    GroupSpec spec;
    Range range;
    bool done;
    RadixSelect low, high; /* for percentiles; `low` only with an offset */
    Histogram *histogram;  /* for the other methods */
};

RangeFinder *range_finder_new(const QuantScheme *scheme)
{
    bool whole = scheme->granularity == PER_TENSOR, has_offset = levels_have_offset(scheme->levels);
    if (scheme->range == RANGE_MINMAX || scheme->range == RANGE_MOVING_AVERAGE ||
        (scheme->range == RANGE_MSE && !whole))
        return NULL;
    RangeFinder *finder = g_new(RangeFinder, 1);
    *finder = (RangeFinder){
        .method = scheme->range, .percentile = scheme->percentile, .spec = group_spec_of(scheme)};
    if (scheme->range != RANGE_PERCENTILE) {
        finder->histogram = g_new(Histogram, 1);
        return finder;
    }
    /* A pass over a tensor reads it again, whereas a group is in the cache. */
    unsigned digit_bits = whole ? 16 : 8;
    finder->high = radix_select_new(digit_bits, !has_offset);
    if (has_offset)
        finder->low = radix_select_new(digit_bits, false);
    return finder;
}

void range_finder_free(RangeFinder *finder)
{
    if (!finder)
        return;
    g_free(finder->low.counts);
    g_free(finder->high.counts);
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
    radix_select_start(&finder->low, low);
    radix_select_start(&finder->high, high);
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
        finder->method == RANGE_ENTROPY || !levels_have_offset(finder->spec.levels);
    if (of_magnitudes)
        range = (Range){0, MAX(-range.least, range.greatest)};
    else if (finder->spec.levels == LEVELS_ZERO_POINT)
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
        radix_select_add(&finder->low, weights, count);
    if (finder->high.counts)
        radix_select_add(&finder->high, weights, count);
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
        radix_select_end_pass(&finder->low, &low);
    finder->done = radix_select_end_pass(&finder->high, &high);
    if (finder->done)
        finder->range = finder->low.counts ? (Range){MIN(low, high), MAX(low, high)}
                                           : cut_at(finder->range, high);
}

/* How many steps span a histogram. Of FP8's steps, only the subnormal ones shrink with it. */
static double steps_across(const GroupSpec *spec)
{
    if (spec->levels == LEVELS_FP8)
        return 448 * 512;
    return (1 << (levels_have_offset(spec->levels) ? spec->bits : spec->bits - 1)) - 1;
}

static Range range_from_histogram(const RangeFinder *finder)
{
    const Histogram *histogram = finder->histogram;
    if (finder->method == RANGE_MSE)
        return histogram_least_error(histogram, &finder->spec, finder->range);
    if (finder->method == RANGE_ENTROPY)
        return cut_at(finder->range,
                      histogram_entropy_cut(histogram, (size_t)1 << (finder->spec.bits - 1)));
    Range trimmed = histogram_trimmed(histogram, steps_across(&finder->spec));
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
