#include "calib/sensitivity/cost_estimator.h"

#include "encode/encoding.h"
#include "encode/infinities.h"
#include "model/transforms.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

enum { IDLE_ROWS = 64 };

struct Pricing {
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

static float *cost_of(const Pricing *pricing, size_t tensor, Slot slot)
{
    return &pricing->costs[slot * pricing->export.tensor_count + tensor];
}

static bool loses_nothing(const Pricing *pricing, const ExportTensor *tensor, const Type *type)
{
    return type == tensor->fixed_type || encoding_is_lossless(tensor->view, type) ||
           encoder_storage(&pricing->encoder->target, tensor, type).copied;
}

static bool can_hold(const Target *target, const ExportTensor *tensor, const Type *type, float peak)
{
    if (tensor->fixed_type || type == tensor->view->type)
        return type == (tensor->fixed_type ? tensor->fixed_type : type);
    Storage storage = encoder_storage(target, tensor, type);
    return type_can_plan(type) && format_holds(target->format, type) && storage.fits &&
           (storage.copied ||
            peak <=
                (type->kind == TYPE_KIND_SCALED ? coding_largest(&storage.coding) : type->largest));
}

/* Leaves 0 for the types that can hold the tensor. */
static bool open_tensor(void *context, size_t index, unsigned worker, GError **error)
{
    const Pricing *pricing = context;
    const ExportTensor *tensor = &pricing->export.tensors[index];
    const View *view = tensor->view;
    Scratch *scratch = &pricing->scratch[worker];
    float peak = 0;
    for (uint64_t i = 0; type_can_decode(view->type) && i < slice_count(view); i++) {
        Slice slice = slice_at(view, i);
        scratch_reserve(scratch, slice.rows * view->columns);
        if (!view_read(view, slice.first_row, slice.rows, scratch->weights, error))
            return false;
        float own = infinities_peak(tensor->source_name, view, scratch->weights,
                                    slice.rows * view->columns);
        if (!isfinite(own))
            return encoding_refuse_not_finite(pricing->export.model, tensor->source_name, view,
                                              error);
        peak = fmaxf(peak, own);
    }
    for (Slot slot = 0; slot < SLOT_COUNT; slot++) {
        const Type *type = slot_type(slot, tensor);
        bool holds =
            slot_of(type) == slot && can_hold(&pricing->encoder->target, tensor, type, peak);
        *cost_of(pricing, index, slot) = holds ? 0 : NAN;
    }
    return true;
}

Pricing *pricing_new(const Export *export, const Target *target, const Runtime *runtime,
                     GError **error)
{
    size_t count = export->tensor_count;
    g_autoptr(Pricing) pricing = g_new(Pricing, 1);
    *pricing = (Pricing){.runtime = runtime,
                         .export = *export,
                         .encoder = encoder_new(&pricing->export, NULL, target),
                         .costs = g_new(float, SLOT_COUNT *count),
                         .priced = g_new0(bool, count),
                         .scratch = g_new0(Scratch, runtime->threads)};
    pricing->export.tensors = g_memdup2(export->tensors, count * sizeof *export->tensors);
    pricing->export.owned = g_ptr_array_new_with_free_func(g_free);
    pricing->by_source = export_by_source(&pricing->export);
    return runtime_spread(runtime, count, open_tensor, pricing, error) ? g_steal_pointer(&pricing)
                                                                       : NULL;
}

void pricing_free(Pricing *pricing)
{
    if (!pricing)
        return;
    for (unsigned i = 0; i < pricing->runtime->threads; i++)
        scratch_clear(&pricing->scratch[i]);
    g_free(pricing->scratch);
    encoder_free(pricing->encoder);
    g_free(pricing->export.tensors);
    g_ptr_array_unref(pricing->export.owned);
    g_hash_table_unref(pricing->by_source);
    g_free(pricing->costs);
    g_free(pricing->priced);
    g_free(pricing);
}

/* One sample in one type. */
typedef struct {
    const Curvature *sample;
    size_t tensor;
    const Type *type;
    double cost;
} Quote;

static double squared_error(const Scratch *scratch, size_t at)
{
    double miss = scratch->weights[at] - scratch->decoded[at];
    return miss * miss;
}

static bool is_of_expert(const Curvature *sample)
{
    return sample->tensor->view->shape.rank == 3;
}

/* The rows are encoded as a matrix of their own, with the scales that the whole one shares. So it
 * does not matter in which order the format holds them. */
static bool quote_rows(Quote *quote, Encoding encoding, Scratch *scratch, GError **error)
{
    const Curvature *sample = quote->sample;
    g_autofree View *view = view_new_matrix(sample->weights, sample->count, sample->columns);
    ExportTensor rows = *encoding.tensor;
    rows.view = view;
    rows.matrix = NULL;
    g_autofree View *own = is_of_expert(sample) && sample->importance
                               ? view_new_vector(sample->importance, sample->columns)
                               : NULL;
    rows.importance = own ? own : rows.importance;
    encoding.tensor = &rows;
    if (!encoding_run(&encoding, (Slice){0, sample->count}, scratch, &(Stats){0}, error))
        return false;
    for (size_t i = 0; i < sample->count * sample->columns; i++)
        quote->cost += sample->prices[i] * squared_error(scratch, i);
    return true;
}

/* Where the format's groups run across the network's rows, all of the matrix is encoded. */
static bool quote_columns(Quote *quote, const Encoding *encoding, Scratch *scratch, GError **error)
{
    const Curvature *sample = quote->sample;
    const View *view = encoding->tensor->view;
    size_t width = encoder_view(encoding->tensor, quote->type)->columns;
    for (uint64_t number = 0; number < slice_count(view); number++) {
        if (!encoding_run(encoding, slice_at(view, number), scratch, &(Stats){0}, error))
            return false;
        uint64_t first = scratch->coded.first, end = first + scratch->coded.count;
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
    Pricing *pricing;
    GArray *quotes;
} Quoting;

static bool make_quote(void *context, size_t task, unsigned worker, GError **error)
{
    const Quoting *quoting = context;
    Quote *quote = &g_array_index(quoting->quotes, Quote, task);
    Scratch *scratch = &quoting->pricing->scratch[worker];
    Encoding encoding;
    if (!encoding_start(&encoding, quoting->pricing->encoder, quote->tensor, quote->type, scratch,
                        error))
        return false;
    bool crosswise = quote->type->kind == TYPE_KIND_SCALED &&
                     view_is_transposed(encoder_view(encoding.tensor, quote->type)) !=
                         view_is_transposed(quote->sample->tensor->view);
    return crosswise ? quote_columns(quote, &encoding, scratch, error)
                     : quote_rows(quote, encoding, scratch, error);
}

static double whole_cost(const Curvature *sample)
{
    double cost = 0;
    for (size_t i = 0; i < sample->count * sample->columns; i++)
        cost += (double)sample->prices[i] * sample->weights[i] * sample->weights[i];
    return cost;
}

/* For a stack, `first` is its first expert's sample. */
static View *importance_view(const ExportTensor *tensor, const Curvature *first)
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

static bool take_sample(Pricing *pricing, const Curvature *sample, GArray *quotes, GError **error)
{
    ExportTensor *tensor = export_find_expert(pricing->by_source, sample->tensor, sample->expert);
    double cost = whole_cost(sample);
    if (!isfinite(cost) ||
        (sample->importance && !isfinite(codec_peak(sample->importance, sample->columns)))) {
        status_set(error, STATUS_DAMAGED,
                   "%s: the inputs or gradients of %s overflow, so it cannot be calibrated; check "
                   "that the model is sound",
                   pricing->export.model->path, sample->tensor->source_name);
        return false;
    }
    if (!tensor)
        return true;
    size_t index = (size_t)(tensor - pricing->export.tensors);
    if (sample->importance && !tensor->importance) {
        View *importance = importance_view(tensor, sample);
        g_ptr_array_add(pricing->export.owned, importance);
        tensor->importance = importance;
    }
    if (sample->importance) {
        pricing->whole_cost += cost;
        pricing->weight_count +=
            pricing->priced[index] ? 0 : (double)shape_elements(&tensor->view->shape);
    }
    pricing->priced[index] = true;
    for (Slot slot = 0; slot < SLOT_COPIED; slot++) {
        Quote quote = {sample, index, type_get(slot), 0};
        if (!isnan(*cost_of(pricing, index, slot)) && !loses_nothing(pricing, tensor, quote.type))
            g_array_append_val(quotes, quote);
    }
    return true;
}

bool pricing_add(void *pricing, const Curvature *samples, size_t count, GError **error)
{
    g_autoptr(GArray) quotes = g_array_new(FALSE, FALSE, sizeof(Quote));
    Quoting quoting = {pricing, quotes};
    for (size_t i = 0; i < count; i++)
        if (!take_sample(pricing, &samples[i], quotes, error))
            return false;
    if (!runtime_spread(quoting.pricing->runtime, quotes->len, make_quote, &quoting, error))
        return false;
    for (guint i = 0; i < quotes->len; i++) {
        const Quote *quote = &g_array_index(quotes, Quote, i);
        *cost_of(pricing, quote->tensor, slot_of(quote->type)) += (float)quote->cost;
    }
    return true;
}

static bool price_idle(Pricing *pricing, ExportTensor tensor, GError **error)
{
    tensor.view = tensor.matrix ? tensor.matrix : tensor.view;
    g_auto(Curvature) sample = {0};
    if (!curvature_sample(&sample, tensor.view, NULL, IDLE_ROWS, error))
        return false;
    sample.tensor = &tensor;
    size_t count = sample.count * sample.columns;
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)sample.weights[i] * sample.weights[i];
    double cost =
        pricing->whole_cost / pricing->weight_count * (double)shape_elements(&tensor.view->shape);
    for (size_t i = 0; squares > 0 && i < count; i++)
        sample.prices[i] = (float)fmin(cost / squares, FLT_MAX);
    return pricing_add(pricing, &sample, 1, error);
}

bool pricing_finish(Pricing *pricing, GError **error)
{
    for (size_t i = 0; i < pricing->export.tensor_count; i++) {
        const ExportTensor *tensor = &pricing->export.tensors[i];
        if (!pricing->priced[i] && !tensor->fixed_type && tensor->view->rows > 0 &&
            !price_idle(pricing, *tensor, error))
            return false;
    }
    return true;
}

const float *pricing_costs(const Pricing *pricing)
{
    return pricing->costs;
}

Encoder *pricing_encoder(const Pricing *pricing)
{
    return pricing->encoder;
}
