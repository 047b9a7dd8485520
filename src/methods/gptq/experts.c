#include "methods/gptq/experts.h"

#include "calib/data/corpus.h"
#include "encode/quantized_model.h"
#include "methods/gptq/precomputed_codes.h"
#include "model/experts.h"
#include "nn/kernels/row_kernels.h"
#include "nn/mixture.h"

/* With more columns than this for each token, correlations are mostly chance. */
enum { MAX_COLUMNS_PER_TOKEN = 8 };

typedef struct {
    size_t token;
    float share;
} ExpertVisit;

typedef struct {
    GptqExperts *experts;
    TeacherStudent *models;
    GptqMatrices *rounding;
    GPtrArray *visits; /* for each expert, a GArray of ExpertVisit */
    size_t expert;
    InputStats stats;
    Weights gate, up;          /* the expert's, once they are rounded */
    float *wide, *inner, *ups; /* rows for a run of visits */
} ExpertWork;

static void work_clear(ExpertWork *work)
{
    g_ptr_array_unref(work->visits);
    input_stats_clear(&work->stats);
    weights_clear(&work->gate);
    weights_clear(&work->up);
    g_free(work->wide);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ExpertWork, work_clear)

void gptq_experts_clear(GptqExperts *experts)
{
    activations_free(experts->inputs);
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
            precomputed_codes_reserve(refinement, tensor);
    }
}

void gptq_experts_reserve(Refinement *refinement)
{
    const Network *network = refinement->network;
    for (size_t i = 0; i < network->block_count; i++)
        for (ModuleKind kind = MODULE_EXPERT_GATE; kind <= MODULE_EXPERT_DOWN; kind++)
            reserve_stack(refinement, network->blocks[i].modules[kind].weight);
}

static const View *keep(const ExpertWork *work, View *view)
{
    g_ptr_array_add(work->experts->views, view);
    return view;
}

/* An expert can be read from it once it has been rounded. */
static const View *rounded_stack(const ExpertWork *work, const ExportTensor *stack)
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

static void note_visits(const ExpertWork *work, const Mixture *mixture, size_t first_token)
{
    for (size_t expert = 0; expert < mixture->network->experts; expert++) {
        for (size_t i = mixture->starts[expert]; i < mixture->starts[expert + 1]; i++) {
            ExpertVisit visit = {first_token + mixture->visitors[i], mixture->shares[i]};
            g_array_append_val(work->visits->pdata[expert], visit);
        }
    }
}

static bool route(const ExpertWork *work, GError **error)
{
    const TeacherStudent *models = work->models;
    const ModelCopy *model = &models->rounded;
    TokenBatch *batch = model->batch;
    for (size_t first = 0; first < models->counted; first += batch->sequences) {
        batch->sequences = MIN(models->runtime->batch, models->counted - first);
        if (!activations_read(model->streams, first, batch->sequences, batch->residual, error) ||
            !block_reach(&model->block, batch, TAP_UP, models->runtime, error) ||
            !mixture_route(&model->block, batch, models->runtime, error) ||
            !activations_write(work->experts->inputs, first, batch->sequences,
                               batch->mixture->inputs, error))
            return false;
        note_visits(work, batch->mixture, first * batch->length);
    }
    return true;
}

static bool activate(const ExpertWork *work, size_t count, GError **error)
{
    const Network *network = work->models->network;
    const Runtime *runtime = work->models->runtime;
    size_t width = network->expert_width;
    if (!weights_multiply(&work->gate, work->wide, count, work->inner, width, runtime, error) ||
        !weights_multiply(&work->up, work->wide, count, work->ups, width, runtime, error))
        return false;
    row_kernels()->activate(work->inner, work->ups, count * width,
                            network->activation == ACTIVATION_GELU);
    return true;
}

/* An error reaches the residual in the visit's share. */
static bool add_run(ExpertWork *work, const ExpertVisit *visits, size_t count, bool inner,
                    GError **error)
{
    const Activations *inputs = work->experts->inputs;
    for (size_t i = 0; i < count; i++)
        if (!activations_read_token(inputs, visits[i].token, work->wide + i * inputs->width, error))
            return false;
    if (inner && !activate(work, count, error))
        return false;
    float *rows = inner ? work->inner : work->wide;
    size_t columns = work->stats.hessian.columns;
    for (size_t i = 0; i < count; i++)
        row_kernels()->scale(rows + i * columns, columns, visits[i].share);
    return hessian_add(&work->stats.hessian, &(Inputs){.values = rows, count, columns},
                       work->models->runtime, error);
}

static bool is_starved(const InputStats *stats)
{
    return stats->tokens * MAX_COLUMNS_PER_TOKEN < stats->hessian.columns;
}

static void keep_diagonal(Hessian *hessian)
{
    for (size_t i = 0; i < hessian->columns * hessian->columns; i++)
        if (i % (hessian->columns + 1) != 0)
            hessian->sums[i] = 0;
}

/* Of the expert's inputs, or of those of its last matrix. */
static bool gather(ExpertWork *work, bool inner, GError **error)
{
    const Network *network = work->models->network;
    const GArray *visits = work->visits->pdata[work->expert];
    InputStats *stats = &work->stats;
    size_t columns = inner ? network->expert_width : network->width;
    stats->tokens = visits->len;
    if (!hessian_start(&stats->hessian, columns, error))
        return false;
    for (size_t first = 0; first < visits->len; first += CORPUS_LENGTH)
        if (!add_run(work, &g_array_index(visits, ExpertVisit, first),
                     MIN(CORPUS_LENGTH, visits->len - first), inner, error))
            return false;
    if (is_starved(stats))
        keep_diagonal(&stats->hessian);
    float damping = is_starved(stats) ? 0 : INPUT_DAMPING(columns, stats->tokens);
    return rounding_take_moments(work->rounding, stats, damping, error);
}

static ExpertPlace place_of(const ExpertWork *work, ModuleKind kind)
{
    const Weights *modules = work->models->rounded.block.modules;
    ExpertPlace place =
        refinement_expert_place(work->rounding->refinement, modules[kind].tensor, work->expert);
    if (kind == MODULE_EXPERT_UP && modules[kind].tensor == modules[MODULE_EXPERT_GATE].tensor)
        place.first_row += modules[kind].rows;
    return place;
}

static bool is_rounded(const ExpertWork *work, ModuleKind kind)
{
    return has_codes(work->rounding->refinement, place_of(work, kind).tensor);
}

static bool round_matrix(const ExpertWork *work, ModuleKind kind, GError **error)
{
    if (!is_rounded(work, kind))
        return true;
    ExpertPlace place = place_of(work, kind);
    work->experts->rounded++;
    work->experts->starved += is_starved(&work->stats);
    work->experts->unreached += work->stats.tokens == 0;
    return rounding_of_slice(
        work->rounding, place.tensor,
        (Slice){place.first_row, work->models->rounded.block.modules[kind].rows}, error);
}

static bool read_rounded(const ExpertWork *work, ModuleKind kind, Weights *weights, GError **error)
{
    const Weights *stack = &work->models->rounded.block.modules[kind];
    ExportTensor rounded = {.view = stack->stack};
    bool done = weights_read(weights, (NetworkModule){.weight = &rounded},
                             work->expert * stack->rows, stack->rows, work->models->runtime, error);
    weights->tensor = stack->tensor;
    return done;
}

static bool round_expert(ExpertWork *work, GError **error)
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

static bool start(ExpertWork *work, GError **error)
{
    TeacherStudent *models = work->models;
    const Network *network = models->network;
    GptqExperts *experts = work->experts;
    g_clear_pointer(&experts->views, g_ptr_array_unref);
    experts->views = g_ptr_array_new_with_free_func(g_free);
    for (ModuleKind kind = MODULE_EXPERT_GATE; kind <= MODULE_EXPERT_DOWN; kind++) {
        Weights *stack = &models->rounded.block.modules[kind];
        stack->stack = rounded_stack(work, stack->tensor);
        if (stack->stack->shape.dims[1] != stack->rows)
            stack->stack = keep(work, view_new_halves(stack->stack, kind == MODULE_EXPERT_UP));
    }
    for (size_t i = 0; i < network->experts; i++)
        g_ptr_array_add(work->visits, g_array_new(FALSE, FALSE, sizeof(ExpertVisit)));
    if (!(work->wide =
              runtime_floats(CORPUS_LENGTH * (network->width + 2 * network->expert_width), error)))
        return false;
    work->inner = work->wide + CORPUS_LENGTH * network->width;
    work->ups = work->inner + CORPUS_LENGTH * network->expert_width;
    return experts->inputs ||
           (experts->inputs = activations_new(models->counted, models->rounded.streams->length,
                                              network->width, models->runtime, error));
}

bool gptq_experts_run(GptqExperts *experts, TeacherStudent *models, GptqMatrices *rounding,
                      GError **error)
{
    g_auto(ExpertWork) work = {experts, models, rounding,
                               .visits =
                                   g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref)};
    bool done = start(&work, error) && route(&work, error);
    for (; done && work.expert < models->network->experts; work.expert++)
        done = round_expert(&work, error);
    rounding->stats = NULL;
    return done;
}

void gptq_experts_report(const GptqExperts *experts, GPtrArray *warnings)
{
    if (experts->starved > 0)
        warnings_add(warnings,
                     "%zu of %zu experts' matrices saw too few tokens for error feedback, so they "
                     "are rounded plainly, by importance or, for the %zu that saw none, with equal "
                     "weights; more --samples or more varied text may reach them",
                     experts->starved, experts->rounded, experts->unreached);
}
