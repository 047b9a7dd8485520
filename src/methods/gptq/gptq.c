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
    GptqRecipe recipe;
    MatrixRounding rounding;
    Guide *guide;
    Twins twins;
    Moments moments;
    ExpertRounding experts;

    /* Of the block at hand. */
    Lattice lattices[MODULE_COUNT];
    uint32_t *row_places[MODULE_COUNT]; /* the layout's row for each of the network's */
    Streams *entering;                  /* for training */
    size_t blocks_improved;
} Search;

static void search_clear(Search *search)
{
    encoder_free(search->rounding.encoder);
    metric_clear(&search->rounding.columns);
    guide_free(search->guide);
    twins_clear(&search->twins);
    moments_clear(&search->moments);
    expert_rounding_clear(&search->experts);
    streams_free(search->entering);
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        lattice_clear(&search->lattices[kind]);
        g_free(search->row_places[kind]);
    }
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Search, search_clear)

static bool is_tied(const Network *network)
{
    return network->output.weight == network->embedding.weight;
}

static void reserve(Refinement *refinement, const ExportTensor *tensor)
{
    size_t place = refinement_place(refinement, tensor);
    if (refinement_is_rounded(refinement, place) && !refinement_storage(refinement, place)->copied)
        chosen_reserve(refinement, place);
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
    expert_rounding_reserve(refinement);
}

/* NO_TENSOR unless the search rounds it. */
static size_t place_of(const Search *search, const ExportTensor *tensor)
{
    const Refinement *refinement = search->refinement;
    size_t place = refinement_place(refinement, tensor);
    return place != NO_TENSOR && refinement->export.tensors[place].codes ? place : NO_TENSOR;
}

static bool measure_guide(Search *search, GError **error)
{
    if (!search->recipe.guided)
        return true;
    Sequences room;
    Calibration brief = calibration_first(search->calibration, search->recipe.counted, &room);
    g_autoptr(GError) failure = NULL;
    search->guide = guide_measure(&brief, &failure);
    if (status_is(failure, STATUS_DAMAGED))
        return refinement_refuse_not_finite(search->refinement, error);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    return search->guide != NULL;
}

static bool see_hidden(void *context, const Inputs *inputs, GError **error)
{
    Search *search = context;
    return inputs->tap != TAP_OUTPUT ||
           covariance_add(&search->moments.covariance, inputs, search->rounding.runtime, error);
}

static bool gather_hidden(Search *search, GError **error)
{
    Sequences room;
    Calibration first = calibration_first(search->calibration, search->recipe.probed, &room);
    Observer observer = {.see = see_hidden, .context = search};
    g_autoptr(Streams) streams =
        forward_run(search->network, first.sequences, &observer, search->rounding.runtime, error);
    return streams != NULL;
}

/* It goes first, so a tied one is rounded for the original model's last inputs. */
static bool round_embedding(Search *search, GError **error)
{
    size_t place = place_of(search, search->network->embedding.weight);
    if (place == NO_TENSOR)
        return true;
    Moments *moments = &search->moments;
    bool guided = search->recipe.guided;
    if (!covariance_start(&moments->covariance, search->network->width, error) ||
        (!guided && !gather_hidden(search, error)))
        return false;
    if (guided)
        guide_add_embedding(search->guide, is_tied(search->network), &moments->covariance);
    return rounding_take_moments(&search->rounding, moments,
                                 guided ? GUIDED_EMBEDDING_DAMPING : EMBEDDING_DAMPING, error) &&
           rounding_in_slabs(&search->rounding, place, error);
}

static bool start_twins(Search *search, GError **error)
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
    return twins_start(&search->twins, search->calibration, rounded ? rounded : embedding->view,
                       search->recipe.counted, error) &&
           (search->recipe.steps == 0 ||
            (search->entering =
                 streams_new(sequences->count, sequences->length, search->network->width,
                             search->rounding.runtime, error)));
}

static bool gather(Search *search, Tap tap, GError **error)
{
    const Sequences *sequences = search->calibration->sequences;
    Moments *moments = &search->moments;
    bool weighted = search->recipe.guided && tap != TAP_OUTPUT;
    g_autofree float *weights =
        weighted ? g_new(float, sequences->count * sequences->length) : NULL;
    metric_clear(&search->rounding.columns);
    return (!weighted || guide_read_tokens(search->guide, search->twins.rounded.block.index, tap,
                                           weights, error)) &&
           twins_gather(&search->twins, tap, weights, moments, error) &&
           rounding_take_moments(&search->rounding, moments,
                                 INPUT_DAMPING(moments->covariance.columns, moments->tokens),
                                 error);
}

/* Outside GGUF, the rows of queries and keys may lie in another order than the network's. */
static uint32_t *find_row_places(const Search *search, const View *view)
{
    bool same = search->network->export == search->refinement->layout->catalog->export;
    uint32_t *places = g_new(uint32_t, view->rows);
    for (size_t row = 0; row < view->rows; row++)
        places[row] = (uint32_t)(same ? row : view_source_row(view, row));
    return places;
}

static bool read_gradients(const Search *search, ModuleKind kind, const uint32_t *places,
                           Covariance *covariance, float *damping, GError **error)
{
    if (!guide_read_rows(search->guide, search->twins.rounded.block.index, kind, places, covariance,
                         error))
        return false;
    size_t tokens = search->recipe.counted * search->calibration->sequences->length;
    *damping = GRADIENT_DAMPING(guide_band(search->guide, search->twins.rounded.block.index, kind),
                                tokens);
    return covariance_finish(covariance) || refinement_refuse_not_finite(search->refinement, error);
}

static bool find_row_metric(const Search *search, ModuleKind kind, Metric *metric, GError **error)
{
    Covariance covariance = {0};
    float damping = 0;
    bool done =
        read_gradients(search, kind, search->row_places[kind], &covariance, &damping, error) &&
        metric_find(metric, &covariance, 1, damping, search->rounding.runtime, error);
    covariance_clear(&covariance);
    return done;
}

static bool round_module(Search *search, ModuleKind kind, GError **error)
{
    Weights *weights = &search->twins.rounded.block.modules[kind];
    size_t place = place_of(search, weights->tensor);
    Lattice *lattice = &search->lattices[kind];
    lattice_clear(lattice);
    if (place == NO_TENSOR)
        return true;
    g_free(search->row_places[kind]);
    const uint32_t *rows = search->row_places[kind] =
        find_row_places(search, weights->tensor->view);
    g_auto(Metric) metric = {0};
    bool guided = search->recipe.guided;
    if ((guided && !find_row_metric(search, kind, &metric, error)) ||
        !rounding_whole(&search->rounding, place, guided ? &metric : NULL, lattice, error))
        return false;
    for (size_t row = 0; row < weights->rows; row++)
        lattice_decode(lattice, rows[row], 1, weights->values + row * weights->columns);
    return true;
}

static bool keep_entering(const Search *search, GError **error)
{
    const Twin *rounded = &search->twins.rounded;
    return streams_copy(rounded->streams, search->entering, 0, rounded->batch->residual, error);
}

static bool train_block(Search *search, GError **error)
{
    const Block *block = &search->twins.rounded.block;
    Covariance outputs = {0};
    /* Unless a norm follows it, the last matrix's gradients are the block's. */
    bool weighed =
        block->modules[MODULE_DOWN].tensor && !block->modules[MODULE_POST_FEED_NORM].tensor;
    Training training = {.twins = &search->twins,
                         .entering = search->entering,
                         .lattices = search->lattices,
                         .row_places = search->row_places,
                         .outputs = weighed ? &outputs : NULL,
                         .steps = search->recipe.steps,
                         .work = search->recipe.training_passes *
                                 search->network->blocks[block->index].weight_count};
    float damping = 0;
    bool kept = false,
         done = !weighed || read_gradients(search, MODULE_DOWN, NULL, &outputs, &damping, error);
    for (size_t i = 0; done && i < outputs.columns; i++)
        outputs.sums[i * (outputs.columns + 1)] *= 1 + damping;
    done = done && training_run(&training, &kept, error);
    search->blocks_improved += kept;
    covariance_clear(&outputs);
    return done;
}

static bool write_block(Search *search, GError **error)
{
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        size_t place = place_of(search, search->twins.rounded.block.modules[kind].tensor);
        /* Experts were written as they were rounded. */
        if (place != NO_TENSOR && module_tap(kind) != TAP_NONE &&
            !chosen_write(search->refinement, place, 0, &search->lattices[kind], error))
            return false;
    }
    return true;
}

static bool round_at(Search *search, Tap tap, GError **error)
{
    const Block *block = &search->twins.rounded.block;
    if (tap == TAP_UP && block_has_experts(block) &&
        !expert_rounding_run(&search->experts, &search->twins, &search->rounding, error))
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

static bool round_block(Search *search, size_t index, GError **error)
{
    bool trains = search->recipe.steps > 0;
    if (!twins_read_block(&search->twins, index, error) ||
        (trains && !keep_entering(search, error)))
        return false;
    for (Tap tap = TAP_QKV; tap <= network_last_tap(search->network); tap++) {
        if (!round_at(search, tap, error) ||
            (tap_ends_stage(tap) && !twins_end_stage(&search->twins, tap, error)))
            return false;
        if (tap <= TAP_DOWN)
            search->rounding.runtime->progress->done += search->network->blocks[index].weight_count;
    }
    return (!trains || train_block(search, error)) && write_block(search, error);
}

static bool round_output(Search *search, GError **error)
{
    size_t place = place_of(search, search->network->output.weight);
    return place == NO_TENSOR || is_tied(search->network) ||
           (gather(search, TAP_OUTPUT, error) &&
            rounding_in_slabs(&search->rounding, place, error));
}

/* The next block, and the counts that are reported at the end. */
#define PLACE "(ttttt)"

static bool keep_place(const Search *search, Bookmark *bookmark, guint64 next, GError **error)
{
    const ExpertRounding *experts = &search->experts;
    return !bookmark_is_due(bookmark) ||
           (notebook_sync(search->refinement->notebook, error) &&
            bookmark_save(bookmark,
                          g_variant_new(PLACE, next, (guint64)search->blocks_improved,
                                        (guint64)experts->rounded, (guint64)experts->starved,
                                        (guint64)experts->unreached),
                          error));
}

static bool resume(Search *search, Bookmark *bookmark, guint64 *next, GError **error)
{
    g_autoptr(GVariant) place = bookmark_load(bookmark, PLACE, error);
    if (!place)
        return false;
    guint64 improved, rounded, starved, unreached;
    g_variant_get(place, PLACE, next, &improved, &rounded, &starved, &unreached);
    search->blocks_improved = improved;
    search->experts =
        (ExpertRounding){.rounded = rounded, .starved = starved, .unreached = unreached};
    walk_tell_resumed(search->calibration, *next);
    return true;
}

static bool round_blocks(Search *search, GError **error)
{
    GPtrArray *warnings = search->rounding.warnings;
    Bookmark bookmark = {search->calibration, "feedback", .warnings = warnings,
                         .first_warning = warnings->len};
    bool resumes = bookmark_exists(&bookmark);
    if ((!resumes && !round_embedding(search, error)) || !start_twins(search, error))
        return false;
    bookmark.streams[0] = search->twins.original.streams;
    bookmark.streams[1] = search->twins.rounded.streams;
    guint64 first = 0;
    if (resumes && !resume(search, &bookmark, &first, error))
        return false;
    for (size_t i = first; i < search->network->block_count; i++)
        if (!round_block(search, i, error) || !keep_place(search, &bookmark, i + 1, error))
            return false;
    return true;
}

bool gptq_search(const Refinement *refinement, const Calibration *calibration, GPtrArray *warnings,
                 GError **error)
{
    const Network *network = calibration->network;
    Encoder *encoder = encoder_new(&refinement->export, NULL, &refinement->layout->target);
    g_auto(Search) search = {
        refinement, calibration, network, gptq_recipe(refinement->layout, calibration),
        .rounding = {refinement, encoder, &calibration->runtime, .warnings = warnings}};
    if (search.recipe.counted == 0)
        return status_fail(error,
                           "%s: the qat method needs at least 2 sequences of calibration, to hold "
                           "one out; raise --samples, or give a longer text",
                           network->export->model->path);
    if (!measure_guide(&search, error) || !round_blocks(&search, error))
        return false;
    expert_rounding_report(&search.experts, warnings);
    if (search.recipe.steps > 0)
        progress_tell(calibration->runtime.progress,
                      text_short("Training lowered the held-out error in %zu of %zu blocks",
                                 search.blocks_improved, network->block_count)
                          .text);
    return round_output(&search, error);
}
