#include "calib/sensitivity/sensitivity.h"

#include "calib/sensitivity/cost_estimator.h"
#include "encode/cache_key.h"
#include "encode/quantized_model.h"

#include <math.h>
#include <string.h>

/* Raise it when the method or a CachedSensitivity changes. A change of encoder is noticed without
 * it. */
#define CACHE_VERSION "2"

/* The plan that is measured for the scale is like the usual ones. */
#define TRIAL_BLOCK_BITS 4.5
#define TRIAL_END_BITS 6.5

enum { TRIAL_SEQUENCES = 2, MAX_CACHES = 50 };

/* The cache's file, for this machine alone. */
typedef struct {
    double scale;
    float costs[]; /* as cost_estimator_costs has them */
} CachedSensitivity;

static size_t record_size(size_t tensor_count)
{
    return sizeof(CachedSensitivity) + TYPE_SLOT_COUNT * tensor_count * sizeof(float);
}

static Sensitivity *sensitivity_of(const CachedSensitivity *record, size_t count)
{
    Sensitivity *sensitivity = g_new(Sensitivity, 1);
    *sensitivity = (Sensitivity){.scale = record->scale};
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        const float *costs = record->costs + slot * count;
        for (size_t i = 0; i < count && !sensitivity->costs[slot]; i++)
            if (!isnan(costs[i]))
                sensitivity->costs[slot] = g_memdup2(costs, count * sizeof *costs);
    }
    return sensitivity;
}

void sensitivity_free(Sensitivity *sensitivity)
{
    for (TypeSlot slot = 0; sensitivity && slot < TYPE_SLOT_COUNT; slot++)
        g_free(sensitivity->costs[slot]);
    g_free(sensitivity);
}

/* By the codings that it comes to, so that requests which are granted alike share a result. */
static void add_target(GChecksum *key, const Encoder *encoder)
{
    const Export *export = encoder->export;
    g_autoptr(GString) text = g_string_new(encoder->target.format->name);
    for (const ExportTensor *tensor = export->tensors;
         tensor < export->tensors + export->tensor_count; tensor++) {
        g_string_append_printf(text, "\n%s %d %d", tensor->source_name, !tensor->fixed_type,
                               !tensor->spared_reason);
        for (TypeId id = TYPE_DECODED_COUNT; !tensor->fixed_type && id < TYPE_NAMED_COUNT; id++) {
            TensorStorage storage = encoder_storage(&encoder->target, tensor, type_get(id));
            const QuantScheme *scheme = &storage.scheme;
            if (storage.fits)
                g_string_append_printf(
                    text, " %u:%u,%u,%u,%u,%d,%d,%u,%a,%d", id, scheme->levels, scheme->granularity,
                    scheme->group, type_index(scheme->scale_type), scheme->double_quant,
                    scheme->refit_only, scheme->range, scheme->percentile, !storage.copied);
        }
    }
    g_checksum_update(key, (const guchar *)text->str, (gssize)text->len);
    cache_key_add_encoders(key, &encoder->target);
}

static char *cached_path(const Calibration *first, const Encoder *encoder, GError **error)
{
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    add_target(key, encoder);
    return calibration_add_to_key(first, key, error) ? cache_path("sensitivity", key) : NULL;
}

Sensitivity *sensitivity_restore(GBytes *contents, size_t tensor_count)
{
    size_t size;
    const CachedSensitivity *record = g_bytes_get_data(contents, &size);
    return size == record_size(tensor_count) && isfinite(record->scale) && record->scale > 0
               ? sensitivity_of(record, tensor_count)
               : NULL;
}

static Sensitivity *load(const char *path, const Export *export)
{
    g_autoptr(GBytes) contents = cache_load(path, record_size(export->tensor_count));
    return contents ? sensitivity_restore(contents, export->tensor_count) : NULL;
}

Sensitivity *sensitivity_find(const Calibration *calibration, const Encoder *encoder)
{
    Sequences sequences;
    Calibration first = calibration_truncated(calibration, SENSITIVITY_SEQUENCES, &sequences);
    g_autofree char *path = cached_path(&first, encoder, NULL);
    return path ? load(path, encoder->export) : NULL;
}

/* The quantized type that is nearest to so many bits and loses something, or the tensor's own. */
static const Type *trial_type(const CostEstimator *estimator, size_t index, double bits,
                              double *cost)
{
    const Encoder *encoder = cost_estimator_encoder(estimator);
    const ExportTensor *tensor = &encoder->export->tensors[index];
    const Type *nearest = tensor->view->type;
    double least = INFINITY;
    *cost = 0;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COPIED && !tensor->spared_reason; slot++) {
        const Type *type = type_get(slot);
        double own = cost_estimator_costs(estimator)[slot * encoder->export->tensor_count + index];
        if (!(own > 0) || !type_is_quantized(type))
            continue;
        double distance = fabs(8.0 * (double)encoder_storage(&encoder->target, tensor, type).bytes /
                                   (double)shape_elements(&tensor->view->shape) -
                               bits);
        if (distance < least || (distance == least && own < *cost)) {
            nearest = type;
            least = distance;
            *cost = own;
        }
    }
    return nearest;
}

/* Returns the sum of their costs. */
static double choose_trial(const CostEstimator *estimator, const Network *network,
                           const Type **types)
{
    const Export *export = cost_estimator_encoder(estimator)->export;
    double sum = 0, cost;
    for (size_t i = 0; i < export->tensor_count; i++) {
        const char *name = export->tensors[i].source_name;
        bool is_end = g_str_equal(name, network->token_embedding->parameter.weight->source_name) ||
                      g_str_equal(name, network->output.weight->source_name);
        types[i] = trial_type(estimator, i, is_end ? TRIAL_END_BITS : TRIAL_BLOCK_BITS, &cost);
        sum += cost;
    }
    return sum;
}

/* From the middles of equal stretches, since a text's sequences may differ in kind. */
static Sequences *spread_sequences(const Sequences *all, size_t most)
{
    Sequences *some = sequences_new(MIN(all->count, most), all->length);
    for (size_t i = 0; i < some->count; i++)
        memcpy(some->tokens + i * all->length,
               all->tokens + (2 * i + 1) * all->count / (2 * some->count) * all->length,
               all->length * sizeof *all->tokens);
    return some;
}

static bool measure_scale(const Calibration *first, const CostEstimator *estimator,
                          KldFunction *measure_kld, double *scale, GError **error)
{
    Encoder *encoder = cost_estimator_encoder(estimator);
    g_autofree const Type **types = g_new(const Type *, encoder->export->tensor_count);
    double predicted = choose_trial(estimator, first->network, types);
    *scale = 1;
    if (predicted == 0)
        return true;
    g_autoptr(Model) copy =
        quantized_model_new(encoder, types, encoder->export->model->path, error);
    double kld;
    if (!copy || !measure_kld(first->network->export, copy,
                              spread_sequences(first->sequences, TRIAL_SEQUENCES), &first->runtime,
                              &kld, error))
        return false;
    if (kld > 0 && isnormal(kld / predicted))
        *scale = kld / predicted;
    return true;
}

static CachedSensitivity *measure(const Calibration *first, const Encoder *encoder,
                                  KldFunction *measure_kld, GError **error)
{
    size_t size = record_size(encoder->export->tensor_count);
    g_autofree CachedSensitivity *record = g_malloc0(size);
    g_autoptr(CostEstimator) estimator =
        cost_estimator_new(encoder->export, &encoder->target, &first->runtime, error);
    if (!estimator || !fisher_measure(first, cost_estimator_add, estimator, error) ||
        !cost_estimator_finish(estimator, error) ||
        !measure_scale(first, estimator, measure_kld, &record->scale, error))
        return NULL;
    memcpy(record->costs, cost_estimator_costs(estimator), size - sizeof *record);
    return g_steal_pointer(&record);
}

Sensitivity *sensitivity_open(const Calibration *calibration, const Encoder *encoder,
                              KldFunction *measure_kld, GPtrArray *warnings, GError **error)
{
    const Export *export = encoder->export;
    Sequences sequences;
    Calibration first = calibration_truncated(calibration, SENSITIVITY_SEQUENCES, &sequences);
    g_autofree char *path = cached_path(&first, encoder, error);
    Sensitivity *cached = path ? load(path, export) : NULL;
    if (cached || !path)
        return cached;
    g_autofree CachedSensitivity *record = measure(&first, encoder, measure_kld, error);
    if (!record)
        return NULL;
    cache_store(path, record, record_size(export->tensor_count), MAX_CACHES, "the sensitivity",
                warnings);
    return sensitivity_of(record, export->tensor_count);
}
