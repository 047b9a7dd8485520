#include "methods/gptq/gptq.h"

#include "calib/block_walk.h"
#include "calib/checkpoint.h"
#include "encode/quantized_model.h"
#include "methods/gptq/experts.h"
#include "methods/gptq/gradient_stats.h"
#include "methods/gptq/matrix.h"
#include "methods/gptq/precomputed_codes.h"
#include "methods/gptq/schedule.h"
#include "methods/qat/qat.h"
#include "model/transforms.h"

/* The correlations of gradients can be trusted less than those of inputs. */
#define GRADIENT_DAMPING(dimensions, tokens) (0.1F + 2 * INPUT_DAMPING(dimensions, tokens))
/* Without a guide, damping also stands for a tied embedding's work as an input. */
#define EMBEDDING_DAMPING 0.3F
#define GUIDED_EMBEDDING_DAMPING 0.05F

typedef struct {
    const Refinement *refinement;
    const Calibration *calibration;
    const Network *network;
    GptqSchedule schedule;
    GptqMatrices rounding;
    GradientStats *gradient_stats;
    TeacherStudent models;
    InputStats stats;
    GptqExperts experts;

    /* Of the block at hand. */
    QuantizedMatrix lattices[MODULE_COUNT];
    uint32_t *row_places[MODULE_COUNT]; /* the layout's row for each of the network's */
    Activations *entering;              /* for training */
    size_t blocks_improved;
} GptqSearch;

static void search_clear(GptqSearch *search)
{
    encoder_free(search->rounding.encoder);
    damped_cholesky_clear(&search->rounding.columns);
    gradient_stats_free(search->gradient_stats);
    teacher_student_clear(&search->models);
    input_stats_clear(&search->stats);
    gptq_experts_clear(&search->experts);
    activations_free(search->entering);
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        quantized_matrix_clear(&search->lattices[kind]);
        g_free(search->row_places[kind]);
    }
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GptqSearch, search_clear)

static bool is_tied(const Network *network)
{
    return network->output.weight == network->embedding.weight;
}

static void reserve(Refinement *refinement, const ExportTensor *tensor)
{
    size_t place = refinement_place(refinement, tensor);
    if (refinement_is_rounded(refinement, place) && !refinement_storage(refinement, place)->copied)
        precomputed_codes_reserve(refinement, place);
}

void gptq_reserve(Refinement *refinement)
{
    const Network *network = refinement->network;
    reserve(refinement, network->output.weight);
    /* Only a guide knows what an error costs in an embedding that is nothing else. */
    if (gptq_is_guided(refinement->layout) && !is_tied(network))
        reserve(refinement, network->embedding.weight);
    for (size_t i = 0; i < network->block_count; i++)
        for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
            if (module_tap(kind) != TAP_NONE)
                reserve(refinement, network->blocks[i].modules[kind].weight);
    gptq_experts_reserve(refinement);
}

/* NO_TENSOR unless the search rounds it. */
static size_t place_of(const GptqSearch *search, const ExportTensor *tensor)
{
    const Refinement *refinement = search->refinement;
    size_t place = refinement_place(refinement, tensor);
    return place != NO_TENSOR && refinement->export.tensors[place].codes ? place : NO_TENSOR;
}

static bool measure_guide(GptqSearch *search, GError **error)
{
    if (!search->schedule.guided)
        return true;
    Sequences room;
    Calibration brief = calibration_truncated(search->calibration, search->schedule.counted, &room);
    g_autoptr(GError) failure = NULL;
    search->gradient_stats = gradient_stats_measure(&brief, &failure);
    if (status_is(failure, STATUS_DAMAGED))
        return refinement_refuse_not_finite(search->refinement, error);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    return search->gradient_stats != NULL;
}

static bool see_hidden(void *context, const Inputs *inputs, GError **error)
{
    GptqSearch *search = context;
    return inputs->tap != TAP_OUTPUT ||
           hessian_add(&search->stats.hessian, inputs, search->rounding.runtime, error);
}

static bool gather_hidden(GptqSearch *search, GError **error)
{
    Sequences room;
    Calibration first = calibration_truncated(search->calibration, search->schedule.probed, &room);
    Observer observer = {.see = see_hidden, .context = search};
    g_autoptr(Activations) streams =
        forward_run(search->network, first.sequences, &observer, search->rounding.runtime, error);
    return streams != NULL;
}

/* It goes first, so a tied one is rounded for the original model's last inputs. */
static bool round_embedding(GptqSearch *search, GError **error)
{
    size_t place = place_of(search, search->network->embedding.weight);
    if (place == NO_TENSOR)
        return true;
    InputStats *stats = &search->stats;
    bool guided = search->schedule.guided;
    if (!hessian_start(&stats->hessian, search->network->width, error) ||
        (!guided && !gather_hidden(search, error)))
        return false;
    if (guided)
        gradient_stats_add_embedding(search->gradient_stats, is_tied(search->network),
                                     &stats->hessian);
    return rounding_take_moments(&search->rounding, stats,
                                 guided ? GUIDED_EMBEDDING_DAMPING : EMBEDDING_DAMPING, error) &&
           rounding_in_slabs(&search->rounding, place, error);
}

static bool start_twins(GptqSearch *search, GError **error)
{
    const Refinement *refinement = search->refinement;
    const ExportTensor *embedding = search->network->embedding.weight;
    const Sequences *sequences = search->calibration->sequences;
    size_t place = refinement_place(refinement, embedding);
    g_autofree View *rounded =
        refinement_is_rounded(refinement, place)
            ? view_new_round_trip(search->rounding.encoder, place,
                                  refinement_storage(refinement, place)->type)
            : NULL;
    return teacher_student_start(&search->models, search->calibration,
                                 rounded ? rounded : embedding->view, search->schedule.counted,
                                 error) &&
           (search->schedule.steps == 0 ||
            (search->entering =
                 activations_new(sequences->count, sequences->length, search->network->width,
                                 search->rounding.runtime, error)));
}

static bool gather(GptqSearch *search, Tap tap, GError **error)
{
    const Sequences *sequences = search->calibration->sequences;
    InputStats *stats = &search->stats;
    bool weighted = search->schedule.guided && tap != TAP_OUTPUT;
    g_autofree float *weights =
        weighted ? g_new(float, sequences->count * sequences->length) : NULL;
    damped_cholesky_clear(&search->rounding.columns);
    return (!weighted ||
            gradient_stats_read_tokens(search->gradient_stats, search->models.rounded.block.index,
                                       tap, weights, error)) &&
           teacher_student_gather(&search->models, tap, weights, stats, error) &&
           rounding_take_moments(&search->rounding, stats,
                                 INPUT_DAMPING(stats->hessian.columns, stats->tokens), error);
}

/* Outside GGUF, the rows of queries and keys may lie in another order than the network's. */
static uint32_t *find_row_places(const GptqSearch *search, const View *view)
{
    bool same = search->network->export == search->refinement->layout->catalog->export;
    uint32_t *places = g_new(uint32_t, view->rows);
    for (size_t row = 0; row < view->rows; row++)
        places[row] = (uint32_t)(same ? row : view_source_row(view, row));
    return places;
}

static bool read_gradients(const GptqSearch *search, ModuleKind kind, const uint32_t *places,
                           Hessian *hessian, float *damping, GError **error)
{
    if (!gradient_stats_read_rows(search->gradient_stats, search->models.rounded.block.index, kind,
                                  places, hessian, error))
        return false;
    size_t tokens = search->schedule.counted * search->calibration->sequences->length;
    *damping = GRADIENT_DAMPING(
        gradient_stats_band(search->gradient_stats, search->models.rounded.block.index, kind),
        tokens);
    return hessian_finish(hessian) || refinement_refuse_not_finite(search->refinement, error);
}

static bool find_row_metric(const GptqSearch *search, ModuleKind kind, DampedCholesky *cholesky,
                            GError **error)
{
    Hessian hessian = {0};
    float damping = 0;
    bool done =
        read_gradients(search, kind, search->row_places[kind], &hessian, &damping, error) &&
        damped_cholesky_find(cholesky, &hessian, 1, damping, search->rounding.runtime, error);
    hessian_clear(&hessian);
    return done;
}

static bool round_module(GptqSearch *search, ModuleKind kind, GError **error)
{
    Weights *weights = &search->models.rounded.block.modules[kind];
    size_t place = place_of(search, weights->tensor);
    QuantizedMatrix *lattice = &search->lattices[kind];
    quantized_matrix_clear(lattice);
    if (place == NO_TENSOR)
        return true;
    g_free(search->row_places[kind]);
    const uint32_t *rows = search->row_places[kind] =
        find_row_places(search, weights->tensor->view);
    g_auto(DampedCholesky) cholesky = {0};
    bool guided = search->schedule.guided;
    if ((guided && !find_row_metric(search, kind, &cholesky, error)) ||
        !rounding_whole(&search->rounding, place, guided ? &cholesky : NULL, lattice, error))
        return false;
    for (size_t row = 0; row < weights->rows; row++)
        quantized_matrix_decode(lattice, rows[row], 1, weights->values + row * weights->columns);
    return true;
}

static bool keep_entering(const GptqSearch *search, GError **error)
{
    const ModelCopy *rounded = &search->models.rounded;
    return activations_copy(rounded->streams, search->entering, 0, rounded->batch->residual, error);
}

static bool train_block(GptqSearch *search, GError **error)
{
    const Block *block = &search->models.rounded.block;
    Hessian outputs = {0};
    /* Unless a norm follows it, the last matrix's gradients are the block's. */
    bool weighed =
        block->modules[MODULE_DOWN].tensor && !block->modules[MODULE_POST_FEED_NORM].tensor;
    QatBlock training = {.models = &search->models,
                         .entering = search->entering,
                         .lattices = search->lattices,
                         .row_places = search->row_places,
                         .outputs = weighed ? &outputs : NULL,
                         .steps = search->schedule.steps,
                         .work = search->schedule.training_passes *
                                 search->network->blocks[block->index].weight_count};
    float damping = 0;
    bool kept = false,
         done = !weighed || read_gradients(search, MODULE_DOWN, NULL, &outputs, &damping, error);
    for (size_t i = 0; done && i < outputs.columns; i++)
        outputs.sums[i * (outputs.columns + 1)] *= 1 + damping;
    done = done && qat_train_block(&training, &kept, error);
    search->blocks_improved += kept;
    hessian_clear(&outputs);
    return done;
}

static bool write_block(GptqSearch *search, GError **error)
{
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        size_t place = place_of(search, search->models.rounded.block.modules[kind].tensor);
        /* Experts were written as they were rounded. */
        if (place != NO_TENSOR && module_tap(kind) != TAP_NONE &&
            !precomputed_codes_write(search->refinement, place, 0, &search->lattices[kind], error))
            return false;
    }
    return true;
}

static bool round_at(GptqSearch *search, Tap tap, GError **error)
{
    const Block *block = &search->models.rounded.block;
    if (tap == TAP_UP && block_has_experts(block) &&
        !gptq_experts_run(&search->experts, &search->models, &search->rounding, error))
        return false;
    if (!block->modules[stage_matrix(tap)].tensor)
        return true;
    if (!gather(search, tap, error))
        return false;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        if (module_tap(kind) == tap && !round_module(search, kind, error))
            return false;
    return true;
}

static bool round_block(GptqSearch *search, size_t index, GError **error)
{
    bool trains = search->schedule.steps > 0;
    if (!teacher_student_read_block(&search->models, index, error) ||
        (trains && !keep_entering(search, error)))
        return false;
    for (Tap tap = TAP_QKV; tap <= network_last_tap(search->network); tap++) {
        if (!round_at(search, tap, error) ||
            (tap_ends_stage(tap) && !teacher_student_end_stage(&search->models, tap, error)))
            return false;
        if (tap <= TAP_DOWN)
            search->rounding.runtime->progress->done += search->network->blocks[index].weight_count;
    }
    return (!trains || train_block(search, error)) && write_block(search, error);
}

static bool round_output(GptqSearch *search, GError **error)
{
    size_t place = place_of(search, search->network->output.weight);
    return place == NO_TENSOR || is_tied(search->network) ||
           (gather(search, TAP_OUTPUT, error) &&
            rounding_in_slabs(&search->rounding, place, error));
}

/* The next block, and the counts that are reported at the end. */
#define PLACE "(ttttt)"

static bool keep_place(const GptqSearch *search, CalibCheckpoint *checkpoint, guint64 next,
                       GError **error)
{
    const GptqExperts *experts = &search->experts;
    return !calib_checkpoint_is_due(checkpoint) ||
           (calib_store_sync(search->refinement->store, error) &&
            calib_checkpoint_save(checkpoint,
                                  g_variant_new(PLACE, next, (guint64)search->blocks_improved,
                                                (guint64)experts->rounded,
                                                (guint64)experts->starved,
                                                (guint64)experts->unreached),
                                  error));
}

static bool resume(GptqSearch *search, CalibCheckpoint *checkpoint, guint64 *next, GError **error)
{
    g_autoptr(GVariant) place = calib_checkpoint_load(checkpoint, PLACE, error);
    if (!place)
        return false;
    guint64 improved, rounded, starved, unreached;
    g_variant_get(place, PLACE, next, &improved, &rounded, &starved, &unreached);
    search->blocks_improved = improved;
    search->experts = (GptqExperts){.rounded = rounded, .starved = starved, .unreached = unreached};
    walk_tell_resumed(search->calibration, *next);
    return true;
}

static bool round_blocks(GptqSearch *search, GError **error)
{
    GPtrArray *warnings = search->rounding.warnings;
    CalibCheckpoint checkpoint = {search->calibration, "feedback", .warnings = warnings,
                                  .first_warning = warnings->len};
    bool resumes = calib_checkpoint_exists(&checkpoint);
    if ((!resumes && !round_embedding(search, error)) || !start_twins(search, error))
        return false;
    checkpoint.streams[0] = search->models.teacher.streams;
    checkpoint.streams[1] = search->models.rounded.streams;
    guint64 first = 0;
    if (resumes && !resume(search, &checkpoint, &first, error))
        return false;
    for (size_t i = first; i < search->network->block_count; i++)
        if (!round_block(search, i, error) || !keep_place(search, &checkpoint, i + 1, error))
            return false;
    return true;
}

bool gptq_search(const Refinement *refinement, const Calibration *calibration, GPtrArray *warnings,
                 GError **error)
{
    const Network *network = calibration->network;
    Encoder *encoder = encoder_new(&refinement->export, NULL, &refinement->layout->target);
    g_auto(GptqSearch) search = {
        refinement, calibration, network, gptq_schedule(refinement->layout, calibration),
        .rounding = {refinement, encoder, &calibration->runtime, .warnings = warnings}};
    if (search.schedule.counted == 0)
        return status_fail(error,
                           "%s: the qat method needs at least 2 sequences of calibration, to hold "
                           "one out; raise --samples, or give a longer text",
                           network->export->model->path);
    if (!measure_guide(&search, error) || !round_blocks(&search, error))
        return false;
    gptq_experts_report(&search.experts, warnings);
    if (search.schedule.steps > 0)
        progress_tell(calibration->runtime.progress,
                      text_short("Training lowered the held-out error in %zu of %zu blocks",
                                 search.blocks_improved, network->block_count)
                          .text);
    return round_output(&search, error);
}
