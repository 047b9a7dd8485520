#include "quant/scaled/histogram.h"

#include "quant/scaled/groups/groups.h"

#include <float.h>
#include <glib.h>
#include <math.h>
#include <string.h>

static double bin_width(const Histogram *histogram)
{
    return ((double)histogram->range.greatest - histogram->range.least) / (double)histogram->bins;
}

static float bin_edge(const Histogram *histogram, size_t bin)
{
    return bin == histogram->bins
               ? histogram->range.greatest
               : (float)(histogram->range.least + bin_width(histogram) * (double)bin);
}

void histogram_start(Histogram *histogram, Range range, size_t bins, bool of_magnitudes)
{
    histogram->range = range;
    histogram->bins = bins;
    histogram->of_magnitudes = of_magnitudes;
    memset(histogram->filled, 0, bins * sizeof *histogram->filled);
}

void histogram_add(Histogram *histogram, const float *weights, size_t count)
{
    double per_width = 1 / bin_width(histogram), least = histogram->range.least;
    double last = (double)histogram->bins - 1;
    for (size_t i = 0; i < count; i++) {
        double value = histogram->of_magnitudes ? fabsf(weights[i]) : weights[i];
        double position = (value - least) * per_width;
        int bin = (int)CLAMP(position, 0, last);
        histogram->filled[bin].count++;
        histogram->filled[bin].sum += value;
    }
}

/* The weights beyond one end: their number, and the sum of their distances from it, in bins. */
typedef struct {
    double count, distances;
} ClippedTail;

/* How much clipping's error grows when a bin, evenly filled, joins the tail. */
static double clipping_added(ClippedTail tail, double count)
{
    return 2 * tail.distances + tail.count + count / 3;
}

static void extend_tail(ClippedTail *tail, double count)
{
    tail->distances += tail->count + count / 2;
    tail->count += count;
}

static double total_count(const Histogram *histogram)
{
    uint64_t total = 0;
    for (size_t bin = 0; bin < histogram->bins; bin++)
        total += histogram->filled[bin].count;
    return (double)total;
}

Range histogram_trimmed(const Histogram *histogram, double steps)
{
    size_t low = 0, high = histogram->bins;
    ClippedTail below = {0}, above = {0};
    double total = total_count(histogram);
    while (high - low > 1) {
        /* Each weight inside has an error of a twelfth of the step squared. */
        double inside = total - below.count - above.count;
        double rounding_saved = inside * (2 * (double)(high - low) - 1) / (12 * steps * steps);
        double first = (double)histogram->filled[low].count;
        double last = (double)histogram->filled[high - 1].count;
        double at_low = histogram->of_magnitudes ? INFINITY : clipping_added(below, first);
        double at_high = clipping_added(above, last);
        if (MIN(at_low, at_high) >= rounding_saved)
            break;
        if (at_low < at_high) {
            extend_tail(&below, first);
            low++;
        } else {
            extend_tail(&above, last);
            high--;
        }
    }
    return (Range){bin_edge(histogram, low), bin_edge(histogram, high)};
}

/* Sums over the bins before each one. */
typedef struct {
    double count, occupied, count_log_count;
} PrefixSums;

static double times_log(double count, double value)
{
    return count > 0 ? count * log(value) : 0;
}

/* KL(P, Q) times the total. P is the first `cut` bins with the tail added to the last; Q is those
 * bins without the tail, with each level's count spread over its occupied bins. */
static double divergence(const PrefixSums *before, size_t cut, size_t levels, double total)
{
    double kept = before[cut].count, tail = total - kept, last = kept - before[cut - 1].count;
    double sum = before[cut - 1].count_log_count + times_log(last + tail, last + tail);
    for (size_t level = 0; level < levels; level++) {
        const PrefixSums *start = &before[level * cut / levels];
        const PrefixSums *end = &before[(level + 1) * cut / levels];
        double count = end->count - start->count;
        double share = count / MAX(end->occupied - start->occupied, 1);
        sum -= times_log(level + 1 == levels ? count + tail : count, share);
    }
    return sum + total * log(kept / total);
}

float histogram_entropy_cut(const Histogram *histogram, size_t levels)
{
    size_t bins = histogram->bins, best = bins;
    g_autofree PrefixSums *before = g_new0(PrefixSums, bins + 1);
    for (size_t bin = 0; bin < bins; bin++) {
        double count = (double)histogram->filled[bin].count;
        before[bin + 1] =
            (PrefixSums){before[bin].count + count, before[bin].occupied + (count > 0),
                         before[bin].count_log_count + times_log(count, count)};
    }
    double total = before[bins].count, least = INFINITY;
    /* Few weights get fewer cuts: about two logarithms for each weight. */
    size_t stride = MAX(bins * levels / (2 * (size_t)total), 1), next = bins;
    size_t lowest = MAX(levels, bins / 16);
    /* A cut in an empty bin diverges without bound. One that keeps hardly anything can diverge by
     * nothing at all, so at least half the weights are kept. */
    for (size_t cut = bins; cut >= lowest && 2 * before[cut].count >= total; cut--) {
        if (cut > next || histogram->filled[cut - 1].count == 0)
            continue;
        next = cut - MIN(stride, cut);
        double tried = divergence(before, cut, levels, total);
        if (tried < least - 1e-9 * total) {
            least = tried;
            best = cut;
        }
    }
    return bin_edge(histogram, best);
}

/* Each occupied bin stands in for its weights as their mean. */
typedef struct {
    const GroupSpec *spec;
    size_t count;
    float means[HISTOGRAM_MAX_BINS], decoded[HISTOGRAM_MAX_BINS];
    double counts[HISTOGRAM_MAX_BINS], costs[HISTOGRAM_MAX_BINS];
    uint8_t codes[HISTOGRAM_MAX_BINS];
    GroupBatch batch;
    Range best;
    double least_cost, error_limit;
} RangeTrial;

/* Returns the plain squared error. */
static double try_range(RangeTrial *trial, Range range)
{
    const GroupKernels *kernels = group_kernels();
    trial->batch.least[0] = range.least;
    trial->batch.greatest[0] = range.greatest;
    kernels->span(trial->spec, 1, &trial->batch);
    Scaling scaling = {trial->count, trial->batch.scales, trial->batch.offsets};
    kernels->encode(trial->spec, scaling, trial->means, trial->count, trial->codes, trial->means);
    kernels->decode(trial->spec, scaling, trial->codes, trial->count, trial->decoded);
    double error = 0, cost = 0;
    for (size_t i = 0; i < trial->count; i++) {
        double difference = (double)trial->decoded[i] - trial->means[i];
        error += trial->counts[i] * difference * difference;
        cost += trial->costs[i] * difference * difference;
    }
    if (cost < trial->least_cost && error < trial->error_limit) {
        trial->least_cost = cost;
        trial->best = range;
    }
    return error;
}

/* Pulls one end of the best range, or both, from its extreme towards the centre. */
static void try_clipping(RangeTrial *trial, Range extremes, float centre, bool low, bool high)
{
    enum { CLIPS = 160 };
    Range range = trial->best;
    float share = 1;
    for (int clip = 0; clip < CLIPS; clip++) {
        share *= 0.975F;
        if (low)
            range.least = centre + share * (extremes.least - centre);
        if (high)
            range.greatest = centre + share * (extremes.greatest - centre);
        try_range(trial, range);
    }
}

/* Clipping a tensor's outliers saves squared error but wrecks a language model, so a weight costs
 * more the further out it lies. */
static void set_costs(RangeTrial *trial, double centre, double total)
{
    double variance = DBL_MIN;
    for (size_t i = 0; i < trial->count; i++) {
        double distance = trial->means[i] - centre;
        trial->costs[i] = trial->counts[i] * distance * distance;
        variance += trial->costs[i] / total;
    }
    for (size_t i = 0; i < trial->count; i++)
        trial->costs[i] = trial->counts[i] + 0.5 * trial->costs[i] / variance;
}

Range histogram_least_error(const Histogram *histogram, const GroupSpec *spec, Range extremes)
{
    g_autofree RangeTrial *trial = g_new0(RangeTrial, 1);
    trial->spec = spec;
    double sum = 0;
    for (size_t bin = 0; bin < histogram->bins; bin++) {
        double count = (double)histogram->filled[bin].count;
        if (count == 0)
            continue;
        sum += histogram->filled[bin].sum;
        trial->means[trial->count] = (float)(histogram->filled[bin].sum / count);
        trial->counts[trial->count++] = count;
    }
    bool has_offset = levels_have_offset(spec->levels);
    double total = total_count(histogram);
    float centre = has_offset ? (float)(sum / total) : 0;
    set_costs(trial, centre, total);

    /* Another range must gain more than the bins can hide. */
    trial->least_cost = trial->error_limit = INFINITY;
    trial->error_limit = 0.99 * try_range(trial, extremes);
    try_clipping(trial, extremes, centre, true, true);
    if (has_offset) {
        try_clipping(trial, extremes, centre, true, false);
        try_clipping(trial, extremes, centre, false, true);
    }
    return trial->best;
}
