#include "methods/gptq/experts.h"

#include "calib/data/corpus.h"
#include "encode/quantized_model.h"
#include "methods/gptq/precomputed_codes.h"
#include "model/experts.h"
#include "nn/kernels/row_kernels.h"
#include "nn/mixture.h"

/* With more columns than this for each token, correlations are mostly chance. */
enum { MOST_COLUMNS_PER_TOKEN = 8 };

typedef struct {
    size_t token;
    float share;
} Visit;

typedef struct {
    ExpertRounding *experts;
    Twins *twins;
    MatrixRounding *rounding;
    GPtrArray *visits; /* for each expert, a GArray of Visit */
    size_t expert;
    Moments moments;
    Weights gate, up;          /* the expert's, once they are rounded */
    float *wide, *inner, *ups; /* rows for a run of visits */
} Work;

static void work_clear(Work *work)
{
    g_ptr_array_unref(work->visits);
    moments_clear(&work->moments);
    weights_clear(&work->gate);
    weights_clear(&work->up);
    g_free(work->wide);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Work, work_clear)

void expert_rounding_clear(ExpertRounding *experts)
{
    streams_free(experts->inputs);
    g_clear_pointer(&experts->views, g_ptr_array_unref);
}

static bool has_codes(const Refinement *refinement, size_t tensor)
{
    return tensor != NO_TENSOR && refinement->export.tensors[tensor].codes;
}

static void reserve_stack(Refinement *refinement, const ExportTensor *stack)
{
    for (size_t expert = 0; stack && expert < refinement->network->experts; expert++) {
        size_t tensor = refinement_expert_place(refinement, stack, expert).tensor;
        if (refinement_is_rounded(refinement, tensor) && !has_codes(refinement, tensor) &&
            !refinement_storage(refinement, tensor)->copied)
            chosen_reserve(refinement, tensor);
    }
}

void expert_rounding_reserve(Refinement *refinement)
{
    const Network *network = refinement->network;
    for (size_t i = 0; i < network->block_count; i++)
        for (ModuleKind kind = MODULE_EXPERT_GATE; kind <= MODULE_EXPERT_DOWN; kind++)
            reserve_stack(refinement, network->blocks[i].modules[kind].weight);
}

static const View *keep(const Work *work, View *view)
{
    g_ptr_array_add(work->experts->views, view);
    return view;
}

/* An expert can be read from it once it has been rounded. */
static const View *rounded_stack(const Work *work, const ExportTensor *stack)
{
    const Refinement *refinement = work->rounding->refinement;
    size_t count = refinement->network->experts;
    g_autofree const View **matrices = g_new(const View *, count);
    for (size_t expert = 0; expert < count; expert++) {
        size_t tensor = refinement_expert_place(refinement, stack, expert).tensor;
        const View *view =
            has_codes(refinement, tensor)
                ? keep(work, view_new_round_trip(work->rounding->encoder, tensor,
                                                 refinement_storage(refinement, tensor)->type))
                : stack->view;
        matrices[expert] = view->shape.rank == 3 ? keep(work, view_new_expert(view, expert)) : view;
    }
    return keep(work, view_new_stack(matrices, count));
}

static void note_visits(const Work *work, const Mixture *mixture, size_t first_token)
{
    for (size_t expert = 0; expert < mixture->network->experts; expert++) {
        for (size_t i = mixture->starts[expert]; i < mixture->starts[expert + 1]; i++) {
            Visit visit = {first_token + mixture->visitors[i], mixture->shares[i]};
            g_array_append_val(work->visits->pdata[expert], visit);
        }
    }
}

static bool route(const Work *work, GError **error)
{
    const Twins *twins = work->twins;
    const Twin *twin = &twins->rounded;
    TokenBatch *batch = twin->batch;
    for (size_t first = 0; first < twins->counted; first += batch->sequences) {
        batch->sequences = MIN(twins->runtime->batch, twins->counted - first);
        if (!streams_read(twin->streams, first, batch->sequences, batch->residual, error) ||
            !block_reach(&twin->block, batch, TAP_UP, twins->runtime, error) ||
            !mixture_route(&twin->block, batch, twins->runtime, error) ||
            !streams_write(work->experts->inputs, first, batch->sequences, batch->mixture->inputs,
                           error))
            return false;
        note_visits(work, batch->mixture, first * batch->length);
    }
    return true;
}

static bool activate(const Work *work, size_t count, GError **error)
{
    const Network *network = work->twins->network;
    const Runtime *runtime = work->twins->runtime;
    size_t width = network->expert_width;
    if (!weights_multiply(&work->gate, work->wide, count, work->inner, width, runtime, error) ||
        !weights_multiply(&work->up, work->wide, count, work->ups, width, runtime, error))
        return false;
    row_kernels()->activate(work->inner, work->ups, count * width,
                            network->activation == ACTIVATION_GELU);
    return true;
}

/* An error reaches the residual in the visit's share. */
static bool add_run(Work *work, const Visit *visits, size_t count, bool inner, GError **error)
{
    const Streams *inputs = work->experts->inputs;
    for (size_t i = 0; i < count; i++)
        if (!streams_read_token(inputs, visits[i].token, work->wide + i * inputs->width, error))
            return false;
    if (inner && !activate(work, count, error))
        return false;
    float *rows = inner ? work->inner : work->wide;
    size_t columns = work->moments.covariance.columns;
    for (size_t i = 0; i < count; i++)
        row_kernels()->scale(rows + i * columns, columns, visits[i].share);
    return covariance_add(&work->moments.covariance, &(Inputs){.values = rows, count, columns},
                          work->twins->runtime, error);
}

static bool is_starved(const Moments *moments)
{
    return moments->tokens * MOST_COLUMNS_PER_TOKEN < moments->covariance.columns;
}

static void keep_diagonal(Covariance *covariance)
{
    for (size_t i = 0; i < covariance->columns * covariance->columns; i++)
        if (i % (covariance->columns + 1) != 0)
            covariance->sums[i] = 0;
}

/* Of the expert's inputs, or of those of its last matrix. */
static bool gather(Work *work, bool inner, GError **error)
{
    const Network *network = work->twins->network;
    const GArray *visits = work->visits->pdata[work->expert];
    Moments *moments = &work->moments;
    size_t columns = inner ? network->expert_width : network->width;
    moments->tokens = visits->len;
    if (!covariance_start(&moments->covariance, columns, error))
        return false;
    for (size_t first = 0; first < visits->len; first += CORPUS_LENGTH)
        if (!add_run(work, &g_array_index(visits, Visit, first),
                     MIN(CORPUS_LENGTH, visits->len - first), inner, error))
            return false;
    if (is_starved(moments))
        keep_diagonal(&moments->covariance);
    float damping = is_starved(moments) ? 0 : INPUT_DAMPING(columns, moments->tokens);
    return rounding_take_moments(work->rounding, moments, damping, error);
}

static ExpertPlace place_of(const Work *work, ModuleKind kind)
{
    const Weights *modules = work->twins->rounded.block.modules;
    ExpertPlace place =
        refinement_expert_place(work->rounding->refinement, modules[kind].tensor, work->expert);
    if (kind == MODULE_EXPERT_UP && modules[kind].tensor == modules[MODULE_EXPERT_GATE].tensor)
        place.first_row += modules[kind].rows;
    return place;
}

static bool is_rounded(const Work *work, ModuleKind kind)
{
    return has_codes(work->rounding->refinement, place_of(work, kind).tensor);
}

static bool round_matrix(const Work *work, ModuleKind kind, GError **error)
{
    if (!is_rounded(work, kind))
        return true;
    ExpertPlace place = place_of(work, kind);
    work->experts->rounded++;
    work->experts->starved += is_starved(&work->moments);
    work->experts->unreached += work->moments.tokens == 0;
    return rounding_of_slice(
        work->rounding, place.tensor,
        (Slice){place.first_row, work->twins->rounded.block.modules[kind].rows}, error);
}

static bool read_rounded(const Work *work, ModuleKind kind, Weights *weights, GError **error)
{
    const Weights *stack = &work->twins->rounded.block.modules[kind];
    ExportTensor rounded = {.view = stack->stack};
    bool done = weights_read(weights, (NetworkModule){.weight = &rounded},
                             work->expert * stack->rows, stack->rows, work->twins->runtime, error);
    weights->tensor = stack->tensor;
    return done;
}

static bool round_expert(Work *work, GError **error)
{
    if ((is_rounded(work, MODULE_EXPERT_GATE) || is_rounded(work, MODULE_EXPERT_UP)) &&
        (!gather(work, false, error) || !round_matrix(work, MODULE_EXPERT_GATE, error) ||
         !round_matrix(work, MODULE_EXPERT_UP, error)))
        return false;
    return !is_rounded(work, MODULE_EXPERT_DOWN) ||
           (read_rounded(work, MODULE_EXPERT_GATE, &work->gate, error) &&
            read_rounded(work, MODULE_EXPERT_UP, &work->up, error) && gather(work, true, error) &&
            round_matrix(work, MODULE_EXPERT_DOWN, error));
}

static bool start(Work *work, GError **error)
{
    Twins *twins = work->twins;
    const Network *network = twins->network;
    ExpertRounding *experts = work->experts;
    g_clear_pointer(&experts->views, g_ptr_array_unref);
    experts->views = g_ptr_array_new_with_free_func(g_free);
    for (ModuleKind kind = MODULE_EXPERT_GATE; kind <= MODULE_EXPERT_DOWN; kind++) {
        Weights *stack = &twins->rounded.block.modules[kind];
        stack->stack = rounded_stack(work, stack->tensor);
        if (stack->stack->shape.dims[1] != stack->rows)
            stack->stack = keep(work, view_new_halves(stack->stack, kind == MODULE_EXPERT_UP));
    }
    for (size_t i = 0; i < network->experts; i++)
        g_ptr_array_add(work->visits, g_array_new(FALSE, FALSE, sizeof(Visit)));
    if (!(work->wide =
              runtime_floats(CORPUS_LENGTH * (network->width + 2 * network->expert_width), error)))
        return false;
    work->inner = work->wide + CORPUS_LENGTH * network->width;
    work->ups = work->inner + CORPUS_LENGTH * network->expert_width;
    return experts->inputs ||
           (experts->inputs = streams_new(twins->counted, twins->rounded.streams->length,
                                          network->width, twins->runtime, error));
}

bool expert_rounding_run(ExpertRounding *experts, Twins *twins, MatrixRounding *rounding,
                         GError **error)
{
    g_auto(Work) work = {experts, twins, rounding,
                         .visits = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref)};
    bool done = start(&work, error) && route(&work, error);
    for (; done && work.expert < twins->network->experts; work.expert++)
        done = round_expert(&work, error);
    rounding->moments = NULL;
    return done;
}

void expert_rounding_report(const ExpertRounding *experts, GPtrArray *warnings)
{
    if (experts->starved > 0)
        warnings_add(warnings,
                     "%zu of %zu experts' matrices saw too few tokens for error feedback, so they "
                     "are rounded plainly, by importance or, for the %zu that saw none, with equal "
                     "weights; more --samples or more varied text may reach them",
                     experts->starved, experts->rounded, experts->unreached);
}
