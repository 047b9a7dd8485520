#include "refine/rounder.h"

#include "codec/codec.h"
#include "codec/grouped/survey.h"
#include "codec/microscaled/microscaled.h"
#include "codec/microscaled/tensor_scale.h"

float rounder_largest(const Storage *storage)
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

void rounder_run(const Storage *storage, size_t rows, size_t columns, const float *importance,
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

size_t rounder_unit(const Storage *storage, size_t columns)
{
    const Coding *coding = &storage->coding;
    if (storage->type->kind != TYPE_KIND_SCALED)
        return storage->type->block_length;
    if (coding->grain == GRAIN_CHANNEL)
        return columns;
    bool apart =
        coding->grain == GRAIN_GROUP && !coding->double_quant && columns % coding->group == 0;
    return apart ? coding->group : 0;
}

Scratches scratches_new(unsigned threads)
{
    return (Scratches){g_new0(Scratch, threads), threads};
}

void scratches_clear(Scratches *scratches)
{
    for (unsigned i = 0; i < scratches->count; i++)
        scratch_clear(&scratches->each[i]);
    g_free(scratches->each);
    *scratches = (Scratches){0};
}
