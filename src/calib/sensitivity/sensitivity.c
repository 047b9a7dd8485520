#include "calib/sensitivity/sensitivity.h"

#include "calib/sensitivity/cost_estimator.h"
#include "encode/cache_key.h"
#include "encode/quantized_model.h"

#include <math.h>
#include <string.h>

/* Raise it when the method or CachedSensitivity changes. A change of encoder is noticed anyway. */
#define CACHE_VERSION "4"

/* The plan that fixes the scale is like the ones that people choose: these are its bits per weight
 * in the blocks, and in the embedding and the output layer. */
#define TRIAL_BLOCK_BITS 4.5
#define TRIAL_END_BITS 6.5

/* A sequence that is pooled gives one measurement, and not hundreds. */
enum { TRIAL_SEQUENCES = 2, POOLED_TRIAL_SEQUENCES = 8, MAX_CACHED = 50 };

/* An entry of the cache, for this machine alone. */
typedef struct {
    double scale;
    float costs[]; /* as in a CostEstimate */
} CachedSensitivity;

static size_t cached_size(size_t tensor_count)
{
    return sizeof(CachedSensitivity) + TYPE_SLOT_COUNT * tensor_count * sizeof(float);
}

static Sensitivity *sensitivity_of(const CachedSensitivity *cached, size_t count)
{
    Sensitivity *sensitivity = g_new(Sensitivity, 1);
    *sensitivity = (Sensitivity){.scale = cached->scale};
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        const float *costs = cached->costs + slot * count;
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

/* Of the quantized types in which a tensor loses something, the nearest to so many bits per weight,
 * and its cost; or else the tensor's own type. */
static const Type *trial_type(const CostEstimate *estimate, size_t index, double bits, double *cost)
{
    const ExportTensor *tensor = &estimate->export.tensors[index];
    const Type *nearest = tensor->view->type;
    double least = INFINITY, weights = (double)shape_elements(&tensor->view->shape);
    *cost = 0;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COPIED && !tensor->spared_reason; slot++) {
        const Type *type = type_get(slot);
        double type_cost = *cost_estimate_at(estimate, index, slot);
        if (!(type_cost > 0) || !type_is_quantized(type))
            continue;
        uint64_t bytes = encoder_storage(&estimate->encoder->target, tensor, type).bytes;
        double distance = fabs(8.0 * (double)bytes / weights - bits);
        if (distance < least || (distance == least && type_cost < *cost)) {
            nearest = type;
            least = distance;
            *cost = type_cost;
        }
    }
    return nearest;
}

/* Step 3: the scale is a trial plan's measured KL divergence over the sum of its costs. */
static bool measure_scale(const Calibration *calibration, const CostEstimate *estimate,
                          KldFunction *measure_kld, double *scale, GError **error)
{
    const Network *network = calibration->network;
    const Export *export = &estimate->export;
    g_autofree const Type **types = g_new(const Type *, export->tensor_count);
    double predicted = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        const char *name = export->tensors[i].source_name;
        bool is_end = g_str_equal(name, network->token_embedding->parameter.weight->source_name) ||
                      g_str_equal(name, network->output.weight->source_name);
        double cost;
        types[i] = trial_type(estimate, i, is_end ? TRIAL_END_BITS : TRIAL_BLOCK_BITS, &cost);
        predicted += cost;
    }
    *scale = 1;
    if (predicted == 0)
        return true;

    const Sequences *all = calibration->sequences;
    g_autoptr(Model) trial =
        quantized_model_new(estimate->encoder, types, export->model->path, error);
    if (!trial)
        return false;
    /* The sequences come from the middles of equal parts, since a text may change in kind. */
    size_t count = MIN(all->count, network->pooling ? POOLED_TRIAL_SEQUENCES : TRIAL_SEQUENCES);
    Sequences *sequences = sequences_new(count, all->length);
    for (size_t i = 0; i < count; i++)
        memcpy(sequences->tokens + i * all->length,
               all->tokens + (2 * i + 1) * all->count / (2 * count) * all->length,
               all->length * sizeof *all->tokens);

    double kld;
    if (!measure_kld(network->export, trial, sequences, &calibration->runtime, &kld, error))
        return false;
    if (kld > 0 && isnormal(kld / predicted))
        *scale = kld / predicted;
    return true;
}

/* The key has the scheme that each tensor gets in each type, and not the options, so that options
 * which come to the same schemes share an entry. */
static char *cached_path(const Calibration *calibration, const Encoder *encoder, GError **error)
{
    const Export *export = encoder->export;
    g_autoptr(GString) text = g_string_new(encoder->target.format->name);
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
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
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    cache_key_add_text(key, text->str);
    cache_key_add_encoders(key, &encoder->target);
    return calibration_add_to_key(calibration, key, error) ? cache_path("sensitivity", key) : NULL;
}

Sensitivity *sensitivity_restore(GBytes *contents, size_t tensor_count)
{
    size_t size;
    const CachedSensitivity *cached = g_bytes_get_data(contents, &size);
    if (size != cached_size(tensor_count) || !isfinite(cached->scale) || cached->scale <= 0)
        return NULL;
    return sensitivity_of(cached, tensor_count);
}

static Sensitivity *load_cached(const char *path, size_t tensor_count)
{
    g_autoptr(GBytes) contents = cache_load(path, cached_size(tensor_count));
    return contents ? sensitivity_restore(contents, tensor_count) : NULL;
}

Sensitivity *sensitivity_find(const Calibration *calibration, const Encoder *encoder)
{
    Sequences sequences;
    Calibration first = calibration_truncated(calibration, SENSITIVITY_SEQUENCES, &sequences);
    g_autofree char *path = cached_path(&first, encoder, NULL);
    return path ? load_cached(path, encoder->export->tensor_count) : NULL;
}

Sensitivity *sensitivity_open(const Calibration *calibration, const Encoder *encoder,
                              KldFunction *measure_kld, GPtrArray *warnings, GError **error)
{
    size_t count = encoder->export->tensor_count, size = cached_size(count);
    Sequences sequences;
    Calibration first = calibration_truncated(calibration, SENSITIVITY_SEQUENCES, &sequences);
    g_autofree char *path = cached_path(&first, encoder, error);
    if (!path)
        return NULL;
    Sensitivity *found = load_cached(path, count);
    if (found)
        return found;

    g_auto(CostEstimate) estimate = {0};
    g_autofree CachedSensitivity *cached = g_malloc0(size);
    if (!cost_estimate(&estimate, &first, encoder->export, &encoder->target, error) ||
        !measure_scale(&first, &estimate, measure_kld, &cached->scale, error))
        return NULL;
    memcpy(cached->costs, estimate.costs, size - sizeof *cached);
    cache_store(path, cached, size, MAX_CACHED, "the sensitivity", warnings);
    return sensitivity_of(cached, count);
}
