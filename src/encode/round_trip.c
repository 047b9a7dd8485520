#include "encode/round_trip.h"

#include "quant/codec.h"
#include "quant/scaled/microscaled.h"
#include "quant/scaled/range_observer.h"
#include "quant/scaled/tensor_scale.h"

float round_trip_largest(const Storage *storage)
{
    return storage->type->kind == TYPE_KIND_SCALED ? coding_largest(&storage->coding)
                                                   : storage->type->largest;
}

static Shared survey_weights(const Coding *coding, const float *weights, size_t count)
{
    Shared shared = {0};
    if (survey_need(coding) == SURVEY_NONE)
        return shared;
    Survey *survey = survey_new(coding);
    do
        survey_add(survey, weights, count);
    while (!survey_finish(survey, &shared));
    survey_free(survey);
    return shared;
}

void round_trip(const Storage *storage, size_t rows, size_t columns, const float *importance,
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
    Coded coded = coded_in(&scratch->store, &storage->coding, columns, 0, count);
    coded.shared = survey_weights(&storage->coding, scratch->weights, count);
    coding_encode(&storage->coding, scratch->weights, &coded);
    coding_decode(&storage->coding, &coded, scratch->decoded);
}
