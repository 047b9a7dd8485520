#include "methods/gptq/gptq.h"

#include "base/integers.h"
#include "calib/block_walk.h"
#include "encode/quantized_model.h"
#include "methods/gptq/gradient_stats.h"
#include "methods/gptq/precomputed_codes.h"
#include "methods/gptq/routed.h"
#include "methods/method.h"
#include "methods/qat/qat.h"
#include "model/views/transforms.h"
#include "nn/backward.h"

#define CHECKPOINT_NAME "gptq"

/* The correlations of gradients can be trusted less than those of inputs. */
#define GRADIENT_DAMPING(dimensions, tokens) (0.1F + 2 * INPUT_DAMPING(dimensions, tokens))
/* Without gradients, damping also stands for a tied embedding's work as an input. */
#define EMBEDDING_DAMPING 0.3F
#define GUIDED_EMBEDDING_DAMPING 0.05F

enum { EPOCHS = 2, HELD_OUT_SHARE = 8, EMBEDDING_SEQUENCES = 8 };
/* What the progress counts for the teacher's and the student's work, in forward passes. */
enum { GPTQ_PASSES = 4 };

static bool is_tied(const Network *network)
{
    return !network->pooling &&
           network->output.weight == network->token_embedding->parameter.weight;
}

/* How much text serves for what. */
typedef struct {
    size_t n_train;     /* sequences that are learnt from; the others judge the training */
    size_t n_embedding; /* sequences for a tied embedding's Hessian; 0 for none */
    size_t steps;       /* of each block's training; 0 for none */
    unsigned training_passes;
} GptqSchedule;

static GptqSchedule schedule_of(const Refinement *refinement, const Calibration *calibration)
{
    const Method *method = refinement->target.method;
    const Network *network = calibration->network;
    size_t count = calibration->sequences->count;
    GptqSchedule schedule = {.n_train = count};
    if (method->trains) {
        schedule.n_train -= MAX(count / HELD_OUT_SHARE, 1);
        schedule.steps = schedule.n_train * EPOCHS * refinement->target.effort;
        schedule.training_passes = (unsigned)divide_up(QAT_STEP_PASSES * schedule.steps, count) + 1;
    }
    if (!method->guided && is_tied(network) &&
        precomputed_codes_exist(refinement, refinement_tensor(refinement, network->output.weight)))
        schedule.n_embedding = MIN(count, EMBEDDING_SEQUENCES);
    return schedule;
}

void *gptq_prepare(Refinement *refinement)
{
    const Network *network = refinement->network;
    if (!network->pooling)
        precomputed_codes_reserve(refinement,
                                  refinement_tensor(refinement, network->output.weight));
    /* Only gradients tell what an error costs in an embedding that is not the output layer too. */
    if (refinement->target.method->guided)
        precomputed_codes_reserve(
            refinement, refinement_tensor(refinement, network->token_embedding->parameter.weight));
    for (size_t block = 0; block < network_calibrated_blocks(network); block++) {
        for (size_t g = 0; g < network->blocks[block].group_count; g++) {
            const LinearGroup *group = &network->blocks[block].groups[g];
            for (size_t i = 0; group->kind != GROUP_ROUTER && i < group->count; i++)
                for (size_t expert = 0; expert < group->n_matrix; expert++)
                    precomputed_codes_reserve(
                        refinement,
                        refinement_locate(refinement, group->linears[i], expert).tensor);
        }
    }
    return refinement;
}

/* Factoring and solving are in float32. In the operations of a product, they take this much for
 * each element of a Hessian, times its columns and its matrices' rows. */
#define FACTOR_OPERATIONS 1.0
#define SOLVE_OPERATIONS 10.0

/* What a group costs beyond the two models' forward passes. */
static double group_operations(const LinearGroup *group, double tokens, double n_embd)
{
    double columns = (double)group->input->width, rows = n_embd;
    double per_row = HESSIAN_OPERATIONS * columns + 2 * n_embd; /* H, and the drift */
    if (group->kind == GROUP_ROUTED) {
        rows = (double)(group->count * group->linears[0]->width);
        per_row = HESSIAN_OPERATIONS * columns;
        /* An expert's earlier matrices are multiplied once more. */
        if (group->input != group->dispatch)
            per_row += 4 * (double)group->dispatch->width;
    }
    return tokens * (double)node_rows_per_token(group->input) * columns * per_row +
           (double)group->n_matrix * columns * columns *
               (FACTOR_OPERATIONS * columns + SOLVE_OPERATIONS * rows);
}

unsigned gptq_add_cost(const void *state, const Calibration *calibration, Forecast *forecast)
{
    const Refinement *refinement = state;
    const Network *network = calibration->network;
    const Runtime *runtime = &calibration->runtime;
    size_t count = calibration->sequences->count, length = calibration->sequences->length;
    GptqSchedule schedule = schedule_of(refinement, calibration);
    Forecast pass = calibration_forecast(calibration);
    forecast->operations += pass.operations * (2 + schedule.training_passes);
    forecast->memory += pass.memory;
    forecast->disk += pass.disk;

    size_t widest = 0, widest_kept = 0;
    for (size_t block = 0; block < network_calibrated_blocks(network); block++) {
        for (size_t i = 0; i < network->blocks[block].group_count; i++) {
            const LinearGroup *group = &network->blocks[block].groups[i];
            if (group->kind == GROUP_ROUTER)
                continue;
            forecast->operations +=
                group_operations(group, (double)(count * length), (double)network->n_embd);
            widest = MAX(widest, group->input->width);
            const Node *kept = group->dispatch ? group->dispatch->inputs[0] : group->input;
            widest_kept = MAX(widest_kept, kept->width);
        }
    }
    forecast->memory += sizeof(float) * widest * (2 * widest + 4 * network->n_embd);
    forecast_add_activations(forecast, count, length, widest_kept, runtime);
    if (schedule.steps) {
        size_t per_block = network->block_weights / MAX(network->block_count, 1);
        forecast->memory += QAT_PARAMS_BYTES * per_block;
        forecast_add_activations(forecast, count, length, network_residual_width(network), runtime);
    }
    unsigned passes = GPTQ_PASSES + schedule.training_passes + (schedule.n_embedding > 0);
    if (!refinement->target.method->guided)
        return passes;
    Sequences first;
    Calibration counted = calibration_truncated(calibration, schedule.n_train, &first);
    gradient_stats_add_cost(&counted, forecast);
    return passes + BACKWARD_PASSES;
}

typedef struct {
    const Refinement *refinement;
    const Calibration *calibration;
    GptqSchedule schedule;
    GradientStats *gradients; /* NULL unless the method is guided */
    TeacherStudent models;
    GptqQuantizer quantizer;
    ExpertCounts experts;
    size_t blocks_improved;

    /* The state of the block at hand. */
    GArray *linears;       /* of QuantizedLinear: the dense ones so far */
    GPtrArray *views;      /* that the student reads its quantized experts from */
    Activations *entering; /* for training: the student's residual before the block */
} GptqRun;

static void gptq_run_clear(GptqRun *run)
{
    gradient_stats_free(run->gradients);
    teacher_student_clear(&run->models);
    gptq_quantizer_clear(&run->quantizer);
    g_array_unref(run->linears);
    g_ptr_array_unref(run->views);
    activations_free(run->entering);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GptqRun, gptq_run_clear)

static bool measure_gradients(GptqRun *run, GError **error)
{
    Sequences first;
    Calibration counted = calibration_truncated(run->calibration, run->schedule.n_train, &first);
    g_autoptr(GError) failure = NULL;
    run->gradients = gradient_stats_measure(&counted, &failure);
    if (status_is(failure, STATUS_CORRUPT))
        return refinement_refuse_not_finite(run->refinement, error);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    return run->gradients != NULL;
}

/* The embedding goes first, so a tied one is quantized for the original model's last hidden states.
 */
static bool quantize_embedding(GptqRun *run, size_t tensor, GError **error)
{
    const Network *network = run->calibration->network;
    const Runtime *runtime = &run->calibration->runtime;
    Hessian *hessian = &run->quantizer.stats.hessian;
    if (!hessian_start(hessian, network->n_embd, error))
        return false;
    if (run->gradients) {
        gradient_stats_add_embedding(run->gradients, is_tied(network), hessian);
    } else {
        Sequences first;
        calibration_truncated(run->calibration, run->schedule.n_embedding, &first);
        g_autoptr(Activations) hidden = forward_run(network, &first, runtime, error);
        g_autofree float *sequence = g_new(float, first.length * network->n_embd);
        if (!hidden)
            return false;
        for (size_t i = 0; i < first.count; i++)
            if (!activations_read(hidden, i, 1, sequence, error) ||
                !hessian_add(hessian, sequence, first.length, runtime, error))
                return false;
    }
    float damping = run->gradients ? GUIDED_EMBEDDING_DAMPING : EMBEDDING_DAMPING;
    return gptq_use_stats(&run->quantizer, damping, error) &&
           gptq_quantize_in_slabs(&run->quantizer, tensor, error);
}

/* The student starts from the embedding as it will be written. */
static bool start_models(GptqRun *run, GError **error)
{
    const Refinement *refinement = run->refinement;
    const Calibration *calibration = run->calibration;
    size_t tensor =
        refinement_tensor(refinement, calibration->network->token_embedding->parameter.weight);
    if (precomputed_codes_exist(refinement, tensor) &&
        !block_walk_resumes(calibration, CHECKPOINT_NAME) &&
        !quantize_embedding(run, tensor, error))
        return false;
    g_autofree View *embedding = NULL;
    if (refinement_is_quantized(refinement, tensor))
        embedding = view_new_round_trip(run->quantizer.encoder, tensor,
                                        refinement_storage(refinement, tensor)->type);
    return teacher_student_start(&run->models, calibration, embedding, run->schedule.n_train,
                                 error);
}

/* The covariance G of the gradients of a matrix's outputs, and its damping. `output_rows` is as in
 * QuantizedLinear, or NULL. */
static bool read_covariance(const GptqRun *run, const Node *linear, const uint32_t *output_rows,
                            Hessian *covariance, float *damping, GError **error)
{
    size_t tokens = run->schedule.n_train * run->calibration->sequences->length;
    *damping = GRADIENT_DAMPING(gradient_stats_band(linear), tokens);
    return gradient_stats_read_covariance(run->gradients, linear, output_rows, covariance, error) &&
           (hessian_finish(covariance) || refinement_refuse_not_finite(run->refinement, error));
}

/* Quantizes one dense matrix, and gives the student the result. */
static bool quantize_linear(GptqRun *run, const Node *node, size_t tensor, GError **error)
{
    const Refinement *refinement = run->refinement;
    Weights *weights = block_weights(&run->models.student.block, node);
    g_array_set_size(run->linears, run->linears->len + 1);
    QuantizedLinear *linear = &g_array_index(run->linears, QuantizedLinear, run->linears->len - 1);
    *linear = (QuantizedLinear){node, tensor, .output_rows = g_new(uint32_t, weights->rows)};
    bool same_export = refinement->network->export == refinement->target.export;
    for (size_t row = 0; row < weights->rows; row++)
        linear->output_rows[row] =
            (uint32_t)(same_export ? row : view_source_row(weights->view, row));

    g_auto(DampedCholesky) of_rows = {0};
    if (run->gradients) {
        Hessian covariance = {0};
        float damping = 0;
        bool found =
            read_covariance(run, node, linear->output_rows, &covariance, &damping, error) &&
            damped_cholesky_find(&of_rows, &covariance, 1, 1, damping, &run->calibration->runtime,
                                 error);
        hessian_clear(&covariance);
        if (!found)
            return false;
    }
    if (!gptq_quantize_whole(&run->quantizer, tensor, run->gradients ? &of_rows : NULL,
                             &linear->matrix, error))
        return false;
    for (size_t row = 0; row < weights->rows; row++)
        quantized_matrix_decode(&linear->matrix, linear->output_rows[row], 1,
                                weights->values + row * weights->columns);
    return true;
}

static bool quantize_dense_group(GptqRun *run, const LinearGroup *group, GError **error)
{
    InputStats *stats = &run->quantizer.stats;
    const Sequences *sequences = run->calibration->sequences;
    g_autofree float *token_weights =
        run->gradients ? g_new(float, sequences->count * sequences->length) : NULL;
    /* The last group's factor goes before this one's Hessian comes. */
    damped_cholesky_clear(&run->quantizer.cholesky);
    if ((run->gradients &&
         !gradient_stats_read_token_weights(run->gradients, group, token_weights, error)) ||
        !teacher_student_gather(&run->models, group, token_weights, stats, error) ||
        !gptq_use_stats(&run->quantizer, INPUT_DAMPING(stats->hessian.columns, stats->tokens),
                        error))
        return false;
    for (size_t i = 0; i < group->count; i++) {
        size_t tensor = refinement_locate(run->refinement, group->linears[i], 0).tensor;
        if (precomputed_codes_exist(run->refinement, tensor) &&
            !quantize_linear(run, group->linears[i], tensor, error))
            return false;
    }
    return true;
}

static bool group_has_codes(const Refinement *refinement, const LinearGroup *group)
{
    for (size_t i = 0; i < group->count; i++)
        for (size_t expert = 0; expert < group->n_matrix; expert++)
            if (precomputed_codes_exist(
                    refinement, refinement_locate(refinement, group->linears[i], expert).tensor))
                return true;
    return false;
}

static bool train_block(GptqRun *run, const Graph *graph, GError **error)
{
    /* Where the last matrix adds straight to the residual, its gradients are the block's. */
    const LinearGroup *last = &graph->groups[graph->group_count - 1];
    Hessian outputs = {0};
    float damping = 0;
    bool weighted = last->residual_gain != 0 && last->residual_out == graph->output;
    bool done =
        !weighted || read_covariance(run, last->linears[0], NULL, &outputs, &damping, error);
    for (size_t i = 0; done && i < outputs.columns; i++)
        outputs.sums[i * (outputs.columns + 1)] *= 1 + damping;
    QatBlock training = {.models = &run->models,
                         .entering = run->entering,
                         .linears = run->linears,
                         .outputs = weighted ? &outputs : NULL,
                         .steps = run->schedule.steps,
                         .work = run->schedule.training_passes * graph->weight_count};
    bool improved = false;
    done = done && qat_train_block(&training, &improved, error);
    run->blocks_improved += improved;
    hessian_clear(&outputs);
    return done;
}

static bool quantize_block(void *context, const Graph *graph, GError **error)
{
    GptqRun *run = context;
    const Activations *residual = hidden_state_residual(run->models.student.state);
    /* Training takes the residual to be as wide as the other blocks'. */
    bool trains = run->entering && graph->residual_slot == SLOT_RESIDUAL;
    if (trains && !activations_copy(residual, 0, run->entering, 0, residual->count, error))
        return false;
    for (size_t i = 0; i < graph->group_count; i++) {
        const LinearGroup *group = &graph->groups[i];
        bool has_codes = group_has_codes(run->refinement, group);
        if (has_codes && group->kind == GROUP_DENSE && !quantize_dense_group(run, group, error))
            return false;
        if (has_codes && group->kind == GROUP_ROUTED &&
            !gptq_quantize_routed(&run->quantizer, &run->models, group, run->views, &run->experts,
                                  error))
            return false;
        if (group->ends_sublayer && !teacher_student_end_sublayer(&run->models, group, error))
            return false;
        run->calibration->runtime.progress->done +=
            portion(GPTQ_PASSES * graph->weight_count, i, i + 1, graph->group_count);
    }
    if (trains && !train_block(run, graph, error))
        return false;

    /* Experts were stored as they were quantized. */
    for (guint i = 0; i < run->linears->len; i++) {
        QuantizedLinear *linear = &g_array_index(run->linears, QuantizedLinear, i);
        if (!precomputed_codes_write(run->refinement, linear->tensor, 0, &linear->matrix, error))
            return false;
    }
    g_array_set_size(run->linears, 0);
    g_ptr_array_set_size(run->views, 0);
    return true;
}

static bool quantize_output(void *context, GError **error)
{
    GptqRun *run = context;
    const Network *network = run->calibration->network;
    InputStats *stats = &run->quantizer.stats;
    return teacher_student_gather_output(&run->models, stats, error) &&
           gptq_use_stats(&run->quantizer, INPUT_DAMPING(network->n_embd, stats->tokens), error) &&
           gptq_quantize_in_slabs(
               &run->quantizer, refinement_tensor(run->refinement, network->output.weight), error);
}

/* The codes are in the store, so a checkpoint needs only the counts that are reported at the end.
 */
#define SAVED_COUNTS "(tttt)"

static GVariant *save_counts(void *context, GError **error)
{
    const GptqRun *run = context;
    if (!calib_store_sync(run->refinement->store, error))
        return NULL;
    return g_variant_new(SAVED_COUNTS, (guint64)run->blocks_improved, run->experts.quantized,
                         run->experts.starved, run->experts.unreached);
}

static bool load_counts(void *context, GVariant *saved)
{
    GptqRun *run = context;
    guint64 improved;
    if (!g_variant_is_of_type(saved, G_VARIANT_TYPE(SAVED_COUNTS)))
        return false;
    g_variant_get(saved, SAVED_COUNTS, &improved, &run->experts.quantized, &run->experts.starved,
                  &run->experts.unreached);
    run->blocks_improved = improved;
    return true;
}

bool gptq_run(void *state, const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    const Refinement *refinement = state;
    const Network *network = calibration->network;
    const Runtime *runtime = &calibration->runtime;
    const Sequences *sequences = calibration->sequences;
    g_auto(GptqRun) run = {refinement,
                           calibration,
                           schedule_of(refinement, calibration),
                           .quantizer = gptq_quantizer(refinement, runtime, warnings),
                           .linears = g_array_new(FALSE, TRUE, sizeof(QuantizedLinear)),
                           .views = g_ptr_array_new_with_free_func(g_free)};
    g_array_set_clear_func(run.linears, (GDestroyNotify)quantized_linear_clear);
    if (run.schedule.n_train == 0)
        return status_fail(error,
                           "%s: the qat method needs at least 2 sequences of calibration, to hold "
                           "one out; raise --samples, or give a longer text",
                           network->export->model->path);
    BlockWalk walk = {CHECKPOINT_NAME, {&run.models.teacher, &run.models.student},
                      quantize_block,  save_counts,
                      load_counts,     &run,
                      warnings,        .first_warning = warnings->len};
    if (!network->pooling && !is_tied(network) &&
        precomputed_codes_exist(refinement, refinement_tensor(refinement, network->output.weight)))
        walk.output = quantize_output;
    if ((refinement->target.method->guided && !measure_gradients(&run, error)) ||
        !start_models(&run, error))
        return false;
    if (run.schedule.steps) {
        run.entering = activations_new(sequences->count, sequences->length,
                                       network_residual_width(network), runtime, error);
        if (!run.entering)
            return false;
    }
    if (!block_walk(calibration, walk, error))
        return false;

    expert_counts_report(&run.experts, warnings);
    if (run.schedule.steps)
        progress_tell(runtime->progress,
                      text_short("Training lowered the held-out error in %zu of %zu blocks",
                                 run.blocks_improved, network_calibrated_blocks(network))
                          .text);
    return true;
}
