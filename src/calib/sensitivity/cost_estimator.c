#include "calib/sensitivity/cost_estimator.h"

#include "encode/encoding.h"
#include "encode/infinities.h"
#include "model/transforms.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

enum { IDLE_ROWS = 64 };

struct CostEstimator {
    const Runtime *runtime;
    Export export; /* with tensors of its own, and views of their importance */
    Encoder *encoder;
    GHashTable *by_source; /* its tensors */
    float *costs;
    bool *priced;
    Scratch *scratch; /* for each thread */
    /* Over the blocks: the cost of errors as large as the weights, and how many those are. */
    double whole_cost, weight_count;
};

static float *cost_of(const CostEstimator *estimator, size_t tensor, TypeSlot slot)
{
    return &estimator->costs[slot * estimator->export.tensor_count + tensor];
}

static bool loses_nothing(const CostEstimator *estimator, const ExportTensor *tensor,
                          const Type *type)
{
    return type == tensor->fixed_type || encoding_is_lossless(tensor->view, type) ||
           encoder_storage(&estimator->encoder->target, tensor, type).copied;
}

static bool can_hold(const FormatTarget *target, const ExportTensor *tensor, const Type *type,
                     float peak)
{
    if (tensor->fixed_type || type == tensor->view->type)
        return type == (tensor->fixed_type ? tensor->fixed_type : type);
    TensorStorage storage = encoder_storage(target, tensor, type);
    return type_can_plan(type) && format_holds(target->format, type) && storage.fits &&
           (storage.copied ||
            peak <= (type->kind == TYPE_KIND_SCALED ? scheme_max_weight(&storage.scheme)
                                                    : type->largest));
}

/* Leaves 0 for the types that can hold the tensor. */
static bool open_tensor(void *context, size_t index, unsigned worker, GError **error)
{
    const CostEstimator *estimator = context;
    const ExportTensor *tensor = &estimator->export.tensors[index];
    const View *view = tensor->view;
    Scratch *scratch = &estimator->scratch[worker];
    float peak = 0;
    for (uint64_t i = 0; type_can_decode(view->type) && i < slice_count(view); i++) {
        Slice slice = slice_at(view, i);
        scratch_reserve(scratch, slice.rows * view->columns);
        if (!view_read(view, slice.first_row, slice.rows, scratch->weights, error))
            return false;
        float own = infinities_peak(tensor->source_name, view, scratch->weights,
                                    slice.rows * view->columns);
        if (!isfinite(own))
            return encoding_refuse_not_finite(estimator->export.model, tensor->source_name, view,
                                              error);
        peak = fmaxf(peak, own);
    }
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        const Type *type = slot_type(slot, tensor);
        bool holds =
            slot_of(type) == slot && can_hold(&estimator->encoder->target, tensor, type, peak);
        *cost_of(estimator, index, slot) = holds ? 0 : NAN;
    }
    return true;
}

CostEstimator *cost_estimator_new(const Export *export, const FormatTarget *target,
                                  const Runtime *runtime, GError **error)
{
    size_t count = export->tensor_count;
    g_autoptr(CostEstimator) estimator = g_new(CostEstimator, 1);
    *estimator = (CostEstimator){.runtime = runtime,
                                 .export = *export,
                                 .encoder = encoder_new(&estimator->export, NULL, target),
                                 .costs = g_new(float, TYPE_SLOT_COUNT *count),
                                 .priced = g_new0(bool, count),
                                 .scratch = g_new0(Scratch, runtime->threads)};
    estimator->export.tensors = g_memdup2(export->tensors, count * sizeof *export->tensors);
    estimator->export.owned = g_ptr_array_new_with_free_func(g_free);
    estimator->by_source = export_by_source(&estimator->export);
    return runtime_spread(runtime, count, open_tensor, estimator, error)
               ? g_steal_pointer(&estimator)
               : NULL;
}

void cost_estimator_free(CostEstimator *estimator)
{
    if (!estimator)
        return;
    for (unsigned i = 0; i < estimator->runtime->threads; i++)
        scratch_clear(&estimator->scratch[i]);
    g_free(estimator->scratch);
    encoder_free(estimator->encoder);
    g_free(estimator->export.tensors);
    g_ptr_array_unref(estimator->export.owned);
    g_hash_table_unref(estimator->by_source);
    g_free(estimator->costs);
    g_free(estimator->priced);
    g_free(estimator);
}

/* One sample in one type. */
typedef struct {
    const FisherDiagonal *sample;
    size_t tensor;
    const Type *type;
    double cost;
} CostTerm;

static double squared_error(const Scratch *scratch, size_t at)
{
    double miss = scratch->weights[at] - scratch->decoded[at];
    return miss * miss;
}

static bool is_of_expert(const FisherDiagonal *sample)
{
    return sample->tensor->view->shape.rank == 3;
}

/* The rows are encoded as a matrix of their own, with the scales that the whole one shares. So it
 * does not matter in which order the format holds them. */
static bool quote_rows(CostTerm *quote, TensorEncoding encoding, Scratch *scratch, GError **error)
{
    const FisherDiagonal *sample = quote->sample;
    g_autofree View *view = view_new_matrix(sample->weights, sample->count, sample->columns);
    ExportTensor rows = *encoding.tensor;
    rows.view = view;
    rows.matrix = NULL;
    g_autofree View *own = is_of_expert(sample) && sample->importance
                               ? view_new_vector(sample->importance, sample->columns)
                               : NULL;
    rows.importance = own ? own : rows.importance;
    encoding.tensor = &rows;
    if (!encoding_run(&encoding, (Slice){0, sample->count}, scratch, &(ErrorStats){0}, error))
        return false;
    for (size_t i = 0; i < sample->count * sample->columns; i++)
        quote->cost += sample->prices[i] * squared_error(scratch, i);
    return true;
}

/* Where the format's groups run across the network's rows, all of the matrix is encoded. */
static bool quote_columns(CostTerm *quote, const TensorEncoding *encoding, Scratch *scratch,
                          GError **error)
{
    const FisherDiagonal *sample = quote->sample;
    const View *view = encoding->tensor->view;
    size_t width = encoder_view(encoding->tensor, quote->type)->columns;
    for (uint64_t number = 0; number < slice_count(view); number++) {
        if (!encoding_run(encoding, slice_at(view, number), scratch, &(ErrorStats){0}, error))
            return false;
        uint64_t first = scratch->span.first, end = first + scratch->span.count;
        for (uint64_t row = first / width; row * width < end; row++) {
            for (size_t i = 0; i < sample->count; i++) {
                uint64_t at = row * width + sample->rows[i];
                if (at >= first && at < end)
                    quote->cost += sample->prices[i * sample->columns + row] *
                                   squared_error(scratch, at - first);
            }
        }
    }
    return true;
}

typedef struct {
    CostEstimator *estimator;
    GArray *quotes;
} CostTerms;

static bool make_quote(void *context, size_t task, unsigned worker, GError **error)
{
    const CostTerms *quoting = context;
    CostTerm *quote = &g_array_index(quoting->quotes, CostTerm, task);
    Scratch *scratch = &quoting->estimator->scratch[worker];
    TensorEncoding encoding;
    if (!encoding_start(&encoding, quoting->estimator->encoder, quote->tensor, quote->type, scratch,
                        error))
        return false;
    bool transposed_groups = quote->type->kind == TYPE_KIND_SCALED &&
                             view_is_transposed(encoder_view(encoding.tensor, quote->type)) !=
                                 view_is_transposed(quote->sample->tensor->view);
    return transposed_groups ? quote_columns(quote, &encoding, scratch, error)
                             : quote_rows(quote, encoding, scratch, error);
}

static double whole_cost(const FisherDiagonal *sample)
{
    double cost = 0;
    for (size_t i = 0; i < sample->count * sample->columns; i++)
        cost += (double)sample->prices[i] * sample->weights[i] * sample->weights[i];
    return cost;
}

/* For a stack, `first` is its first expert's sample. */
static View *importance_view(const ExportTensor *tensor, const FisherDiagonal *first)
{
    size_t columns = first->columns;
    if (tensor->view->shape.rank < 3)
        return view_new_vector(first->importance, columns);
    size_t experts = tensor->view->shape.dims[0];
    g_autofree float *all = g_new(float, experts *columns);
    for (size_t i = 0; i < experts; i++)
        memcpy(all + i * columns, first[i].importance, columns * sizeof *all);
    return view_new_vector(all, experts * columns);
}

static bool take_sample(CostEstimator *estimator, const FisherDiagonal *sample, GArray *quotes,
                        GError **error)
{
    ExportTensor *tensor = export_find_expert(estimator->by_source, sample->tensor, sample->expert);
    double cost = whole_cost(sample);
    if (!isfinite(cost) ||
        (sample->importance && !isfinite(codec_peak(sample->importance, sample->columns)))) {
        status_set(error, STATUS_DAMAGED,
                   "%s: the inputs or gradients of %s overflow, so it cannot be calibrated; check "
                   "that the model is sound",
                   estimator->export.model->path, sample->tensor->source_name);
        return false;
    }
    if (!tensor)
        return true;
    size_t index = (size_t)(tensor - estimator->export.tensors);
    if (sample->importance && !tensor->importance) {
        View *importance = importance_view(tensor, sample);
        g_ptr_array_add(estimator->export.owned, importance);
        tensor->importance = importance;
    }
    if (sample->importance) {
        estimator->whole_cost += cost;
        estimator->weight_count +=
            estimator->priced[index] ? 0 : (double)shape_elements(&tensor->view->shape);
    }
    estimator->priced[index] = true;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COPIED; slot++) {
        CostTerm quote = {sample, index, type_get(slot), 0};
        if (!isnan(*cost_of(estimator, index, slot)) &&
            !loses_nothing(estimator, tensor, quote.type))
            g_array_append_val(quotes, quote);
    }
    return true;
}

bool cost_estimator_add(void *estimator, const FisherDiagonal *samples, size_t count,
                        GError **error)
{
    g_autoptr(GArray) quotes = g_array_new(FALSE, FALSE, sizeof(CostTerm));
    CostTerms quoting = {estimator, quotes};
    for (size_t i = 0; i < count; i++)
        if (!take_sample(estimator, &samples[i], quotes, error))
            return false;
    if (!runtime_spread(quoting.estimator->runtime, quotes->len, make_quote, &quoting, error))
        return false;
    for (guint i = 0; i < quotes->len; i++) {
        const CostTerm *quote = &g_array_index(quotes, CostTerm, i);
        *cost_of(estimator, quote->tensor, slot_of(quote->type)) += (float)quote->cost;
    }
    return true;
}

static bool price_idle(CostEstimator *estimator, ExportTensor tensor, GError **error)
{
    tensor.view = tensor.matrix ? tensor.matrix : tensor.view;
    g_auto(FisherDiagonal) sample = {0};
    if (!fisher_sample(&sample, tensor.view, NULL, IDLE_ROWS, error))
        return false;
    sample.tensor = &tensor;
    size_t count = sample.count * sample.columns;
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)sample.weights[i] * sample.weights[i];
    double cost = estimator->whole_cost / estimator->weight_count *
                  (double)shape_elements(&tensor.view->shape);
    for (size_t i = 0; squares > 0 && i < count; i++)
        sample.prices[i] = (float)fmin(cost / squares, FLT_MAX);
    return cost_estimator_add(estimator, &sample, 1, error);
}

bool cost_estimator_finish(CostEstimator *estimator, GError **error)
{
    for (size_t i = 0; i < estimator->export.tensor_count; i++) {
        const ExportTensor *tensor = &estimator->export.tensors[i];
        if (!estimator->priced[i] && !tensor->fixed_type && tensor->view->rows > 0 &&
            !price_idle(estimator, *tensor, error))
            return false;
    }
    return true;
}

const float *cost_estimator_costs(const CostEstimator *estimator)
{
    return estimator->costs;
}

Encoder *cost_estimator_encoder(const CostEstimator *estimator)
{
    return estimator->encoder;
}
