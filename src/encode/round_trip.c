#include "encode/round_trip.h"

#include "quant/codec.h"
#include "quant/scaled/microscaled.h"
#include "quant/scaled/range_observer.h"
#include "quant/scaled/tensor_scale.h"

float round_trip_largest(const TensorStorage *storage)
{
    return storage->type->kind == TYPE_KIND_SCALED ? scheme_max_weight(&storage->scheme)
                                                   : storage->type->largest;
}

static SharedScales observe_weights(const QuantScheme *scheme, const float *weights, size_t count)
{
    SharedScales shared = {0};
    if (range_observer_need(scheme) == OBSERVE_NOTHING)
        return shared;
    RangeObserver *observer = range_observer_new(scheme);
    do
        range_observer_add(observer, weights, count);
    while (!range_observer_finish(observer, &shared));
    range_observer_free(observer);
    return shared;
}

void round_trip(const TensorStorage *storage, size_t rows, size_t columns, const float *importance,
                Scratch *scratch)
{
    size_t count = rows * columns;
    if (storage->type->kind != TYPE_KIND_SCALED) {
        float scale = storage->finds_scale
                          ? microscaled_tensor_scale(codec_peak(scratch->weights, count))
                          : 0;
        const float *weights =
            tensor_scale_remove(scale, scratch->weights, count, scratch->decoded);
        codec_encode(storage->type, weights, rows, columns, importance, scratch->blocks);
        codec_decode(storage->type, scratch->blocks, count, scratch->decoded);
        tensor_scale_apply(scale, scratch->decoded, count);
        return;
    }
    QuantizedSpan span = span_in_buffer(&scratch->store, &storage->scheme, columns, 0, count);
    span.shared = observe_weights(&storage->scheme, scratch->weights, count);
    scheme_encode(&storage->scheme, scratch->weights, &span);
    scheme_decode(&storage->scheme, &span, scratch->decoded);
}
