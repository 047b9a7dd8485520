#include "calib/sensitivity/cost_estimator.h"

#include "calib/sensitivity/fisher.h"
#include "encode/encoding.h"
#include "model/architecture.h"
#include "model/views/transforms.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

/* The rows in the sample of a tensor that never runs. */
enum { UNUSED_TENSOR_ROWS = 64 };

/* One sample in one type: a task for a thread. */
typedef struct {
    const FisherDiagonal *sample;
    size_t tensor;
    const Type *type;
    double cost;
} CostTerm;

typedef struct {
    CostEstimate *estimate;
    const Runtime *runtime;
    GHashTable *by_source; /* the estimate's tensors */
    bool *sampled;         /* by tensor */
    Scratch *scratch;      /* by thread */
    GArray *terms;         /* of CostTerm, for the samples at hand */
    /* Over the blocks: what setting every weight to 0 would cost, and the number of weights. */
    double zeroing_cost, weight_count;
    const Network *network;
} CostEstimator;

/* `peak` is the greatest magnitude of the tensor's weights. */
static bool can_hold(const FormatTarget *target, const ExportTensor *tensor, const Type *type,
                     float peak)
{
    if (tensor->fixed_type)
        return type == tensor->fixed_type;
    if (type == tensor->view->type)
        return true;
    TensorStorage storage = encoder_storage(target, tensor, type);
    if (!type_can_plan(type) || !format_holds(target->format, type) || !storage.fits)
        return false;
    if (storage.copied)
        return true;
    return peak <=
           (type->kind == TYPE_KIND_SCALED ? scheme_max_weight(&storage.scheme) : type->largest);
}

/* Starts a tensor's costs at 0 in the types that can hold it, and at NAN in the others. */
static bool start_costs(void *context, size_t index, unsigned worker, GError **error)
{
    const CostEstimator *estimator = context;
    const CostEstimate *estimate = estimator->estimate;
    const ExportTensor *tensor = &estimate->export.tensors[index];
    const View *view = tensor->view;
    Scratch *scratch = &estimator->scratch[worker];
    float peak = 0;
    for (uint64_t i = 0; type_can_decode(view->type) && i < slice_count(view); i++) {
        Slice slice = slice_at(view, i);
        size_t count = slice.rows * view->columns;
        scratch_reserve(scratch, count);
        if (!view_read(view, slice.first_row, slice.rows, scratch->weights, error))
            return false;
        float slice_peak = infinities_peak(tensor->source_name, view, scratch->weights, count);
        if (!isfinite(slice_peak))
            return encoding_refuse_not_finite(estimate->export.model, tensor->source_name, view,
                                              error);
        peak = fmaxf(peak, slice_peak);
    }
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        const Type *type = slot_type(slot, tensor);
        bool holds =
            slot_of(type) == slot && can_hold(&estimate->encoder->target, tensor, type, peak);
        *cost_estimate_at(estimate, index, slot) = holds ? 0 : NAN;
    }
    return true;
}

static double squared_error(const Scratch *scratch, size_t at)
{
    double error = scratch->weights[at] - scratch->decoded[at];
    return error * error;
}

/* The sampled rows are encoded as a matrix of their own, with the scales that the whole tensor
 * shares. So it does not matter in which order the format holds them. */
static bool cost_of_rows(CostTerm *term, TensorEncoding encoding, Scratch *scratch, GError **error)
{
    const FisherDiagonal *sample = term->sample;
    g_autofree View *view = view_new_matrix(sample->weights, sample->count, sample->columns);
    ExportTensor rows = *encoding.tensor;
    rows.view = view;
    rows.matrix = NULL;
    g_autofree View *expert_importance = NULL;
    if (sample->expert_rows > 0) {
        expert_importance = view_new_vector(sample->importance, sample->columns);
        rows.importance = expert_importance;
    }
    encoding.tensor = &rows;
    if (!encoding_run(&encoding, (Slice){0, sample->count}, scratch, &(ErrorStats){0}, error))
        return false;
    for (size_t i = 0; i < sample->count * sample->columns; i++)
        term->cost += sample->curvature[i] * squared_error(scratch, i);
    return true;
}

/* Where the format quantizes the matrix's transpose, its groups cross the sampled rows. The whole
 * transpose is then encoded, and the sample is some of its columns. */
static bool cost_of_columns(CostTerm *term, const TensorEncoding *encoding, Scratch *scratch,
                            GError **error)
{
    const FisherDiagonal *sample = term->sample;
    const View *view = encoding->tensor->view;
    size_t width = encoder_view(encoding->tensor, term->type)->columns;
    for (uint64_t number = 0; number < slice_count(view); number++) {
        if (!encoding_run(encoding, slice_at(view, number), scratch, &(ErrorStats){0}, error))
            return false;
        uint64_t first = scratch->span.first, end = first + scratch->span.count;
        for (uint64_t row = first / width; row * width < end; row++) {
            for (size_t i = 0; i < sample->count; i++) {
                uint64_t at = row * width + sample->rows[i];
                if (at >= first && at < end)
                    term->cost += sample->curvature[i * sample->columns + row] *
                                  squared_error(scratch, at - first);
            }
        }
    }
    return true;
}

static bool compute_term(void *context, size_t task, unsigned worker, GError **error)
{
    const CostEstimator *estimator = context;
    CostTerm *term = &g_array_index(estimator->terms, CostTerm, task);
    Scratch *scratch = &estimator->scratch[worker];
    TensorEncoding encoding;
    if (!encoding_start(&encoding, estimator->estimate->encoder, term->tensor, term->type, scratch,
                        error))
        return false;
    bool transposed = term->type->kind == TYPE_KIND_SCALED &&
                      view_is_transposed(encoder_view(encoding.tensor, term->type)) !=
                          view_is_transposed(term->sample->tensor->view);
    return transposed ? cost_of_columns(term, &encoding, scratch, error)
                      : cost_of_rows(term, encoding, scratch, error);
}

/* Gives a tensor the importance of its samples: `first`, and for a stack those that follow it. */
static void set_importance(Export *export, ExportTensor *tensor, const FisherDiagonal *first)
{
    const Shape *shape = &tensor->view->shape;
    size_t columns = first->columns, matrices = shape->rank >= 3 ? shape->dims[0] : 1;
    if (shape->rank == 2 && first->expert_rows > 0)
        matrices = shape->dims[0] / first->expert_rows;
    g_autofree float *all = g_malloc_n(matrices * columns, sizeof *all);
    for (size_t i = 0; i < matrices; i++)
        memcpy(all + i * columns, first[i].importance, columns * sizeof *all);
    View *importance = view_new_vector(all, matrices * columns);
    g_ptr_array_add(export->owned, importance);
    tensor->importance = importance;
}

/* Lists a term for each type in which the sample's tensor would lose something. */
static bool list_terms(CostEstimator *estimator, const FisherDiagonal *sample, GError **error)
{
    CostEstimate *estimate = estimator->estimate;
    double zeroing_cost = 0;
    for (size_t i = 0; i < sample->count * sample->columns; i++)
        zeroing_cost += (double)sample->curvature[i] * sample->weights[i] * sample->weights[i];
    if (!isfinite(zeroing_cost) ||
        (sample->importance && !isfinite(codec_peak(sample->importance, sample->columns)))) {
        status_set(error, STATUS_CORRUPT,
                   "%s: the inputs or gradients of %s overflow, so it cannot be calibrated; check "
                   "that the model is sound",
                   estimate->export.model->path, sample->tensor->source_name);
        return false;
    }

    ExportTensor *tensor = export_find_expert(estimator->by_source, sample->tensor, sample->expert);
    if (!tensor)
        return true;
    size_t index = (size_t)(tensor - estimate->export.tensors);
    if (sample->importance) {
        if (!tensor->importance)
            set_importance(&estimate->export, tensor, sample);
        estimator->zeroing_cost += zeroing_cost;
        if (!estimator->sampled[index])
            estimator->weight_count += (double)shape_elements(&tensor->view->shape);
    }
    estimator->sampled[index] = true;

    for (TypeSlot slot = 0; slot < TYPE_SLOT_COPIED; slot++) {
        const Type *type = type_get(slot);
        if (isnan(*cost_estimate_at(estimate, index, slot)) || type == tensor->fixed_type ||
            encoding_is_lossless(tensor->view, type) ||
            encoder_storage(&estimate->encoder->target, tensor, type).copied)
            continue;
        CostTerm term = {sample, index, type, 0};
        g_array_append_val(estimator->terms, term);
    }
    return true;
}

static bool is_of_head(const Network *network, const FisherDiagonal *sample)
{
    uint64_t block = 0;
    return sample->importance && gguf_split_block_name(sample->tensor->name, &block) &&
           block >= network->block_count;
}

/* A multi-token head's errors change only how many drafts are accepted, which has no price in KL
 * divergence. So the head as a whole costs for each weight what the other blocks do, and its own
 * curvature shares that among its tensors. Returns the factor for that, and takes the head, which
 * is all that was added since `before`, out of the totals. */
static double weigh_head(CostEstimator *estimator, const CostEstimator *before)
{
    double own_cost = estimator->zeroing_cost - before->zeroing_cost;
    double weights = estimator->weight_count - before->weight_count;
    estimator->zeroing_cost = before->zeroing_cost;
    estimator->weight_count = before->weight_count;
    return own_cost > 0 ? before->zeroing_cost / before->weight_count * weights / own_cost : 1;
}

/* A FisherSink. The terms are added up in order, so the threads change no result. */
static bool add_samples(void *context, const FisherDiagonal *samples, size_t count, GError **error)
{
    CostEstimator *estimator = context;
    GArray *terms = g_array_set_size(estimator->terms, 0);
    CostEstimator before = *estimator;
    for (size_t i = 0; i < count; i++)
        if (!list_terms(estimator, &samples[i], error))
            return false;
    double factor =
        count > 0 && is_of_head(estimator->network, samples) ? weigh_head(estimator, &before) : 1;
    if (!runtime_spread(estimator->runtime, terms->len, compute_term, estimator, error))
        return false;
    for (guint i = 0; i < terms->len; i++) {
        const CostTerm *term = &g_array_index(terms, CostTerm, i);
        *cost_estimate_at(estimator->estimate, term->tensor, slot_of(term->type)) +=
            (float)(factor * term->cost);
    }
    return true;
}

/* A tensor that never ran, such as a vision tower's, gets an even curvature: one at which a
 * relative error costs as much for each weight as it does on average in the blocks. */
static bool add_unused_tensor(CostEstimator *estimator, ExportTensor tensor, GError **error)
{
    if (tensor.matrix)
        tensor.view = tensor.matrix;
    g_auto(FisherDiagonal) sample = {0};
    if (!fisher_sample(&sample, tensor.view, NULL, UNUSED_TENSOR_ROWS, error))
        return false;
    sample.tensor = &tensor;
    size_t count = sample.count * sample.columns;
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)sample.weights[i] * sample.weights[i];
    double zeroing_cost = estimator->zeroing_cost / estimator->weight_count *
                          (double)shape_elements(&tensor.view->shape);
    for (size_t i = 0; squares > 0 && i < count; i++)
        sample.curvature[i] = (float)fmin(zeroing_cost / squares, FLT_MAX);
    return add_samples(estimator, &sample, 1, error);
}

bool cost_estimate(CostEstimate *estimate, const Calibration *calibration, const Export *export,
                   const FormatTarget *target, GError **error)
{
    const Runtime *runtime = &calibration->runtime;
    size_t count = export->tensor_count;
    *estimate = (CostEstimate){.costs = g_malloc_n(TYPE_SLOT_COUNT * count, sizeof(float)),
                               .export = *export};
    estimate->export.tensors = g_memdup2(export->tensors, count * sizeof *export->tensors);
    estimate->export.owned = g_ptr_array_new_with_free_func(g_free);
    estimate->encoder = encoder_new(&estimate->export, NULL, target);

    g_autoptr(GHashTable) by_source = export_by_source(&estimate->export);
    g_autofree bool *sampled = g_new0(bool, count);
    g_autofree Scratch *scratch = g_new0(Scratch, runtime->threads);
    g_autoptr(GArray) terms = g_array_new(FALSE, FALSE, sizeof(CostTerm));
    CostEstimator estimator = {estimate,
                               runtime,
                               by_source,
                               sampled,
                               scratch,
                               .terms = terms,
                               .network = calibration->network};

    bool done = runtime_spread(runtime, count, start_costs, &estimator, error) &&
                fisher_measure(calibration, add_samples, &estimator, error);
    for (size_t i = 0; done && i < count; i++) {
        const ExportTensor *tensor = &estimate->export.tensors[i];
        if (!sampled[i] && !tensor->fixed_type && tensor->view->rows > 0)
            done = add_unused_tensor(&estimator, *tensor, error);
    }
    for (unsigned i = 0; i < runtime->threads; i++)
        scratch_clear(&scratch[i]);
    return done;
}

void cost_estimate_clear(CostEstimate *estimate)
{
    g_free(estimate->costs);
    encoder_free(estimate->encoder);
    g_free(estimate->export.tensors);
    g_clear_pointer(&estimate->export.owned, g_ptr_array_unref);
}
