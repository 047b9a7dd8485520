#include "methods/gptq/routed.h"

#include "encode/quantized_model.h"
#include "methods/gptq/precomputed_codes.h"
#include "model/views/concatenate.h"
#include "model/views/regroup.h"
#include "nn/kernels/row_kernels.h"

#include <inttypes.h>

/* With more columns than this for each token, correlations are mostly chance. */
enum { MAX_COLUMNS_PER_TOKEN = 8 };

typedef struct {
    size_t token; /* counted through all sequences */
    float weight;
} RoutedToken;

/* Runs the student's router on the n_train sequences. `inputs` gets each token's row as it is
 * dispatched, and `routed` has a GArray of RoutedToken for each expert. */
static bool route_tokens(TeacherStudent *models, const LinearGroup *group, Activations *inputs,
                         const GPtrArray *routed, GError **error)
{
    Pass *pass = models->student.pass;
    for (size_t first = 0; first < models->n_train; first += pass->capacity) {
        size_t count = MIN(pass->capacity, models->n_train - first);
        if (!pass_load(pass, &models->student.block, models->student.state, first, count,
                       group->begin, error) ||
            !pass_peek(pass, group->dispatch, error) ||
            !activations_write(inputs, first, count, pass_values(pass, group->dispatch->inputs[0]),
                               error))
            return false;
        const Routing *routing = pass_inputs(pass, group).routing;
        for (size_t expert = 0; expert < group->n_matrix; expert++) {
            for (size_t row = routing->starts[expert]; row < routing->starts[expert + 1]; row++) {
                RoutedToken token = {first * pass->length + routing->tokens[row],
                                     routing->weights[row]};
                g_array_append_val(routed->pdata[expert], token);
            }
        }
    }
    return true;
}

/* Takes an expert's tokens up to the group, a sequence's length of them at a time. A token
 * counts by its routing weight, which some routers apply before the expert and others after it. */
static bool find_hessian(Pass *pass, const LinearGroup *group, size_t expert, const GArray *tokens,
                         const Activations *inputs, Hessian *hessian, GError **error)
{
    size_t columns = group->input->width, dispatched = group->dispatch->width;
    size_t first_column = group_is_by_head(group) ? expert * dispatched : 0;
    bool weighs_inputs = group->dispatch->inputs[1] != NULL;
    if (!hessian_start(hessian, columns, error))
        return false;
    for (size_t first = 0; first < tokens->len; first += pass->length) {
        const RoutedToken *some = &g_array_index(tokens, RoutedToken, first);
        size_t count = MIN(pass->length, tokens->len - first);
        float *rows = pass_values(pass, group->dispatch->inputs[0]);
        for (size_t i = 0; i < count; i++)
            if (!activations_read_token(inputs, some[i].token, first_column, dispatched,
                                        rows + i * inputs->width, error))
                return false;
        for (size_t i = 0; weighs_inputs && i < count; i++)
            row_kernels()->scale(rows + i * inputs->width, dispatched, some[i].weight);
        if (!pass_run_expert(pass, group, expert, count, error))
            return false;
        float *x = pass_values(pass, group->input);
        for (size_t i = 0; !weighs_inputs && i < count; i++)
            row_kernels()->scale(x + i * columns, columns, some[i].weight);
        if (!hessian_add(hessian, x, count, pass->runtime, error))
            return false;
    }
    return true;
}

/* An expert with too few tokens keeps only the Hessian's diagonal, which is an importance matrix.
 */
static bool quantize_expert(GptqQuantizer *quantizer, const LinearGroup *group, size_t expert,
                            size_t tokens, ExpertCounts *counts, GError **error)
{
    Hessian *hessian = &quantizer->stats.hessian;
    size_t columns = hessian->columns;
    bool starved = tokens * MAX_COLUMNS_PER_TOKEN < columns;
    for (size_t i = 0; starved && i < columns * columns; i++)
        if (i % (columns + 1) != 0)
            hessian->sums[i] = 0;
    if (!gptq_use_stats(quantizer, starved ? 0 : INPUT_DAMPING(columns, tokens), error))
        return false;
    for (size_t i = 0; i < group->count; i++) {
        MatrixLocation location =
            refinement_locate(quantizer->refinement, group->linears[i], expert);
        if (!precomputed_codes_exist(quantizer->refinement, location.tensor))
            continue;
        counts->quantized++;
        counts->starved += starved;
        counts->unreached += tokens == 0;
        if (!gptq_quantize_slice(quantizer, location.tensor,
                                 (Slice){location.first_row, group->linears[i]->width}, error))
            return false;
    }
    return true;
}

static const View *keep(GPtrArray *views, View *view)
{
    g_ptr_array_add(views, view);
    return view;
}

/* A stack that decodes the codes of each expert that has them. */
static const View *quantized_stack(const GptqQuantizer *quantizer, const Node *linear, size_t count,
                                   GPtrArray *views)
{
    const Refinement *refinement = quantizer->refinement;
    g_autofree const View **matrices = g_new(const View *, count);
    for (size_t expert = 0; expert < count; expert++) {
        size_t tensor = refinement_locate(refinement, linear, expert).tensor;
        const View *view = linear->parameter.weight->view;
        if (precomputed_codes_exist(refinement, tensor))
            view = keep(views, view_new_round_trip(quantizer->encoder, tensor,
                                                   refinement_storage(refinement, tensor)->type));
        if (view->rows > linear->width)
            view = keep(views, view_new_row_groups(view, 1, expert * linear->width, linear->width));
        matrices[expert] = view;
    }
    return keep(views, view_new_stack(matrices, count));
}

bool gptq_quantize_routed(GptqQuantizer *quantizer, TeacherStudent *models,
                          const LinearGroup *group, GPtrArray *views, ExpertCounts *counts,
                          GError **error)
{
    Pass *pass = models->student.pass;
    g_autoptr(GPtrArray) routed = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (size_t expert = 0; expert < group->n_matrix; expert++)
        g_ptr_array_add(routed, g_array_new(FALSE, FALSE, sizeof(RoutedToken)));
    Runtime nameless = *pass->runtime;
    nameless.folder = NULL;
    g_autoptr(Activations) inputs = activations_new(
        models->n_train, pass->length, group->dispatch->inputs[0]->width, &nameless, error);
    if (!inputs || !route_tokens(models, group, inputs, routed, error))
        return false;

    input_stats_clear(&quantizer->stats);
    ExpertCounts of_heads = {0};
    if (group_is_by_head(group))
        counts = &of_heads;
    for (size_t expert = 0; expert < group->n_matrix; expert++) {
        const GArray *tokens = routed->pdata[expert];
        if (!find_hessian(pass, group, expert, tokens, inputs, &quantizer->stats.hessian, error) ||
            !quantize_expert(quantizer, group, expert, tokens->len, counts, error))
            return false;
    }
    for (size_t i = 0; i < group->count; i++)
        block_weights(&models->student.block, group->linears[i])->view =
            quantized_stack(quantizer, group->linears[i], group->n_matrix, views);
    return true;
}

void expert_counts_report(const ExpertCounts *counts, GPtrArray *warnings)
{
    if (counts->starved > 0)
        warnings_add(warnings, "experts-saw-few-tokens",
                     "%" PRIu64 " of %" PRIu64 " experts' matrices saw too few tokens for GPTQ, so "
                     "they are rounded to nearest, and %" PRIu64
                     " that saw none have no importance matrix either; more --samples or more "
                     "varied text may reach them",
                     (uint64_t)counts->starved, (uint64_t)counts->quantized,
                     (uint64_t)counts->unreached);
}
