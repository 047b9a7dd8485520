#include "eval/measurements.h"

#include "encode/cache_key.h"
#include "encode/encoding.h"

#include <math.h>

/* Raise it when sampling or CachedMeasurement changes. A change of encoder is noticed anyway. */
#define CACHE_VERSION "3"

enum { MAX_CACHED = 50 };

/* A cache's entry is an array of these, for this machine alone. */
typedef struct {
    uint32_t tensor;
    uint16_t slot;
    uint16_t certainty;
    ErrorStats stats;
} CachedMeasurement;

static char *measurements_path(const Encoder *encoder, const char *recipe)
{
    const Export *export = encoder->export;
    const Model *model = export->model;
    if (model->inputs->len == 0)
        return NULL;
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    cache_key_add_text(key, recipe);
    cache_key_add_encoders(key, &encoder->target);
    cache_key_add_model(key, model);
    if (encoder->imatrix)
        cache_key_add_file(key, encoder->imatrix->input);
    /* The same files give other tensors when config.json changes or goes. */
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        cache_key_add_text(key, tensor->name);
        cache_key_add(key, &tensor->view->rows, sizeof tensor->view->rows);
    }
    return cache_path("figures", key);
}

static bool is_sound(const Measurements *measurements, const CachedMeasurement *record)
{
    const ErrorStats *stats = &record->stats;
    return record->tensor < measurements->tensor_count && record->slot < TYPE_SLOT_COUNT &&
           (record->certainty == CERTAINTY_ESTIMATE || record->certainty == CERTAINTY_EXACT) &&
           stats->signal >= 0 && stats->noise >= 0 && isfinite(stats_nmse(stats)) &&
           stats->weighted_noise >= 0 && isfinite(stats_weighted_nmse(stats));
}

bool measurements_restore(Measurements *measurements, GBytes *contents)
{
    size_t size;
    const CachedMeasurement *records = g_bytes_get_data(contents, &size);
    size_t count = size / sizeof(CachedMeasurement);
    for (size_t i = 0; i < count; i++)
        if (!is_sound(measurements, &records[i]))
            return false;
    for (size_t i = 0; i < count; i++)
        measurements_put(measurements, records[i].tensor, (TypeSlot)records[i].slot,
                         &(ErrorMeasurement){records[i].stats, records[i].certainty});
    measurements->changed = false;
    return true;
}

static void save(const Measurements *measurements)
{
    g_autoptr(GArray) records = g_array_new(FALSE, FALSE, sizeof(CachedMeasurement));
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        for (uint32_t tensor = 0; tensor < measurements->tensor_count; tensor++) {
            /* Asked first, to leave untouched the pages that hold no measurement. */
            if (measurements->estimates[slot][tensor].certainty < CERTAINTY_ESTIMATE)
                continue;
            const ErrorMeasurement *measurement = &measurements->slots[slot][tensor];
            CachedMeasurement record = {tensor, slot, (uint16_t)measurement->certainty,
                                        measurement->stats};
            if (measurement->certainty >= CERTAINTY_ESTIMATE)
                g_array_append_val(records, record);
        }
    }
    cache_store(measurements->cache, records->data, records->len * sizeof(CachedMeasurement),
                MAX_CACHED, NULL, NULL);
}

Measurements *measurements_open(const Encoder *encoder, const char *recipe)
{
    const Export *export = encoder->export;
    Measurements *measurements = g_new0(Measurements, 1);
    measurements->tensor_count = export->tensor_count;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        measurements->slots[slot] = g_new0(ErrorMeasurement, export->tensor_count);
        measurements->estimates[slot] = g_new0(NmseEstimate, export->tensor_count);
    }
    for (size_t i = 0; i < export->tensor_count; i++) {
        const View *view = export->tensors[i].view;
        measurements->estimates[slot_of(view->type)][i].certainty = CERTAINTY_EXACT;
        if (encoding_is_lossless(view, type_get(TYPE_F32)))
            measurements->estimates[TYPE_F32][i].certainty = CERTAINTY_EXACT;
    }
    for (TypeSlot slot = 0; encoder->imatrix && slot < TYPE_SLOT_COUNT; slot++)
        measurements->weighted[slot] =
            g_memdup2(measurements->estimates[slot], export->tensor_count * sizeof(NmseEstimate));
    measurements->cache = measurements_path(encoder, recipe);
    size_t limit = export->tensor_count * TYPE_SLOT_COUNT * sizeof(CachedMeasurement);
    g_autoptr(GBytes) cached = measurements->cache ? cache_load(measurements->cache, limit) : NULL;
    if (cached)
        measurements_restore(measurements, cached);
    return measurements;
}

void measurements_close(Measurements *measurements)
{
    if (measurements->cache && measurements->changed)
        save(measurements);
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        g_free(measurements->slots[slot]);
        g_free(measurements->estimates[slot]);
        g_free(measurements->weighted[slot]);
    }
    g_free(measurements->cache);
    g_free(measurements);
}

void measurements_put(Measurements *measurements, size_t tensor, TypeSlot slot,
                      const ErrorMeasurement *measurement)
{
    NmseEstimate *estimate = &measurements->estimates[slot][tensor];
    if (estimate->certainty != CERTAINTY_EXACT || measurement->certainty == CERTAINTY_FAILED) {
        *estimate = (NmseEstimate){(float)stats_nmse(&measurement->stats), measurement->certainty};
        if (measurements->weighted[slot])
            measurements->weighted[slot][tensor] = (NmseEstimate){
                (float)stats_weighted_nmse(&measurement->stats), measurement->certainty};
    }
    measurements->slots[slot][tensor] = *measurement;
    measurements->changed = true;
}

uint64_t error_sum_weights(const ErrorSum *sum)
{
    return sum->weights[CERTAINTY_UNKNOWN] + sum->weights[CERTAINTY_FAILED] +
           sum->weights[CERTAINTY_ESTIMATE] + sum->weights[CERTAINTY_EXACT];
}

NmseEstimate error_sum_estimate(const ErrorSum *sum)
{
    if (sum->weights[CERTAINTY_FAILED] > 0)
        return (NmseEstimate){0, CERTAINTY_FAILED};
    double loss = 0;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        const MeanError *known = &sum->lossy[slot];
        if (known->weights == 0 && sum->unknown[slot] > 0)
            return (NmseEstimate){0, CERTAINTY_UNKNOWN};
        if (known->weights > 0)
            loss += known->weighted_nmse + mean_error_nmse(known) * (double)sum->unknown[slot];
    }
    uint64_t weights = error_sum_weights(sum);
    return (NmseEstimate){(float)(loss / (double)MAX(weights, 1)),
                          sum->weights[CERTAINTY_EXACT] == weights ? CERTAINTY_EXACT
                                                                   : CERTAINTY_ESTIMATE};
}
