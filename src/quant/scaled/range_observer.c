/* Under PER_TENSOR the first pass finds the extremes, and later ones narrow them. */
#include "quant/scaled/range_observer.h"

#include "quant/codec.h"
#include "quant/on_grid/keep_grid.h"
#include "quant/scaled/groups/groups.h"
#include "quant/scaled/microscaled.h"
#include "quant/scaled/range.h"

#include <glib.h>

struct RangeObserver {
    QuantScheme scheme;
    uint64_t count; /* of weights, or of the groups that `peaks` sums */
    double peaks;
    Range range;
    RangeFinder *finder; /* after the first pass */
    GroupBatch batch;
    TensorGrid grid;
};

ObserverNeed range_observer_need(const QuantScheme *scheme)
{
    if (scheme->granularity == PER_TENSOR || scheme_is_nvfp4(scheme))
        return OBSERVE_ALL;
    return scheme->double_quant && levels_are_table(scheme->levels) ? OBSERVE_SAMPLE
                                                                    : OBSERVE_NOTHING;
}

unsigned range_observer_max_passes(RangeMethod range)
{
    if (range == RANGE_MINMAX || range == RANGE_MOVING_AVERAGE)
        return 1;
    return range == RANGE_PERCENTILE ? 3 : 2; /* a rank is found 16 bits at a time */
}

RangeObserver *range_observer_new(const QuantScheme *scheme)
{
    RangeObserver *observer = g_new0(RangeObserver, 1);
    observer->scheme = *scheme;
    return observer;
}

void range_observer_free(RangeObserver *observer)
{
    if (observer)
        range_finder_free(observer->finder);
    g_free(observer);
}

static void add_peaks(RangeObserver *observer, const float *weights, size_t count)
{
    size_t length = observer->scheme.group;
    for (size_t start = 0; start < count; start += length, observer->count++)
        observer->peaks += codec_peak(weights + start, MIN(length, count - start));
}

static void add_extremes(RangeObserver *observer, const float *weights, size_t count)
{
    group_kernels()->extremes((Groups){weights, count, 1}, &observer->batch, 0);
    Range range = {observer->batch.least[0], observer->batch.greatest[0]};
    if (observer->count > 0)
        range = (Range){MIN(range.least, observer->range.least),
                        MAX(range.greatest, observer->range.greatest)};
    observer->range = range;
    observer->count += count;
    tensor_grid_add(&observer->grid, &observer->scheme, weights, count);
}

void range_observer_add(RangeObserver *observer, const float *weights, size_t count)
{
    if (count == 0 || range_observer_need(&observer->scheme) == OBSERVE_NOTHING)
        return;
    bool has_one_scale = !scheme_is_nvfp4(&observer->scheme);
    if (has_one_scale && observer->scheme.granularity != PER_TENSOR)
        add_peaks(observer, weights, count);
    else if (has_one_scale && observer->finder)
        range_finder_add(observer->finder, weights, count);
    else
        add_extremes(observer, weights, count);
}

static bool finish_range(RangeObserver *observer)
{
    if (observer->finder) {
        range_finder_end_pass(observer->finder);
    } else {
        observer->finder = observer->count > 0 ? range_finder_new(&observer->scheme) : NULL;
        if (!observer->finder)
            return true;
        range_finder_start(observer->finder, observer->range, observer->count);
    }
    return range_finder_done(observer->finder, &observer->range);
}

bool range_observer_finish(RangeObserver *observer, SharedScales *shared)
{
    if (scheme_is_nvfp4(&observer->scheme)) {
        float peak = MAX(-observer->range.least, observer->range.greatest);
        *shared = (SharedScales){.scale = microscaled_tensor_scale(peak)};
        tensor_grid_finish(&observer->grid, &observer->scheme, shared);
        return true;
    }
    if (observer->scheme.granularity != PER_TENSOR) {
        *shared = (SharedScales){.scale_mean =
                                     (float)(observer->peaks / (double)MAX(observer->count, 1))};
        return true;
    }
    *shared = (SharedScales){0};
    if (!observer->finder && tensor_grid_finish(&observer->grid, &observer->scheme, shared))
        return true;
    if (!finish_range(observer))
        return false;
    GroupSpec spec = group_spec_of(&observer->scheme);
    observer->batch.least[0] = observer->range.least;
    observer->batch.greatest[0] = observer->range.greatest;
    group_kernels()->span(&spec, 1, &observer->batch);
    *shared =
        (SharedScales){.scale = observer->batch.scales[0], .offset = observer->batch.offsets[0]};
    return true;
}
