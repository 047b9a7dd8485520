#include "methods/gptq/gradient_stats.h"

#include "calib/checkpoint.h"
#include "calib/store.h"
#include "nn/kernels/row_kernels.h"
#include "nn/loss.h"

#include <math.h>
#include <string.h>

enum { MAX_BAND = 2048 };

/* The chance that two draws of the next token differ, which scales the output layer's curvature. */
#define MEAN_LOGIT_CURVATURE 0.5F

/* The sums of one matrix, while its block is measured. */
typedef struct {
    Hessian *bands;                            /* ended by an empty one */
    float *input_energies, *gradient_energies; /* |x|² and |g|², by token */
} LinearSums;

struct GradientStats {
    const Network *network;
    size_t tokens;
    CalibStore *store;
    GHashTable
        *offsets; /* in the store: of each dense group's weights, and of each of its nodes' G */
    Hessian as_input, as_output; /* for the embedding */

    /* While it is measured. */
    const Runtime *runtime;
    GHashTable *sums; /* LinearSums, by node */
    const OutputGradients *seen;
    float *scaled; /* its gradients, as [bands, tokens, band] */
    size_t scaled_floats;
};

size_t gradient_stats_band(const Node *linear)
{
    size_t count = 1;
    while (linear->width % count != 0 || linear->width / count > MAX_BAND)
        count++;
    return linear->width / count;
}

/* Places everything in a store, in `offsets` if that is not NULL. Returns the elements of all G. */
static uint64_t lay_out(const Network *network, size_t tokens, CalibStore *store,
                        GHashTable *offsets)
{
    uint64_t elements = 0;
    for (size_t block = 0; block < network_calibrated_blocks(network); block++) {
        for (size_t g = 0; g < network->blocks[block].group_count; g++) {
            const LinearGroup *group = &network->blocks[block].groups[g];
            for (size_t i = 0; group->kind == GROUP_DENSE && i <= group->count; i++) {
                const Node *linear = i < group->count ? group->linears[i] : NULL;
                uint64_t floats = linear ? linear->width * gradient_stats_band(linear) : tokens;
                uint64_t offset = calib_store_reserve(store, floats * sizeof(float));
                elements += linear ? floats : 0;
                if (offsets)
                    g_hash_table_insert(offsets, linear ? (void *)linear : (void *)group,
                                        g_memdup2(&offset, sizeof offset));
            }
        }
    }
    return elements;
}

static uint64_t offset_of(const GradientStats *stats, const void *node_or_group)
{
    return *(const uint64_t *)g_hash_table_lookup(stats->offsets, node_or_group);
}

void gradient_stats_add_cost(const Calibration *calibration, Forecast *forecast)
{
    const Network *network = calibration->network;
    size_t count = calibration->sequences->count, length = calibration->sequences->length;
    Forecast own = backward_forecast(network, count, length, &calibration->runtime);
    CalibStore *store = calib_store_new();
    uint64_t elements = lay_out(network, count * length, store, NULL);
    forecast->operations +=
        own.operations + HESSIAN_OPERATIONS * (double)elements * (double)(count * length);
    forecast->memory =
        MAX(forecast->memory, own.memory + elements * sizeof(float) / MAX(network->block_count, 1));
    forecast->disk += own.disk + calib_store_size(store);
    calib_store_free(store);
}

static void linear_sums_free(void *pointer)
{
    LinearSums *sums = pointer;
    for (Hessian *band = sums->bands; band->sums; band++)
        hessian_clear(band);
    g_free(sums->bands);
    g_free(sums->input_energies);
    g_free(sums->gradient_energies);
    g_free(sums);
}

static void measure_token(const void *context, size_t token)
{
    const GradientStats *stats = context;
    const OutputGradients *seen = stats->seen;
    const LinearSums *sums = g_hash_table_lookup(stats->sums, seen->node);
    size_t columns = seen->group->input->width, rows = seen->node->width,
           band = sums->bands->columns;
    const float *x = seen->inputs + token * columns, *g = seen->gradients + token * rows;
    float input = row_kernels()->dot(x, x, columns), gradient = row_kernels()->dot(g, g, rows);
    sums->input_energies[seen->first_token + token] = input;
    sums->gradient_energies[seen->first_token + token] = gradient;

    /* A token's share |x|²|g|² of the loss has a heavy tail, which randomly drawn labels add to. It
     * counts by the root of that share, or a few tokens would decide everything. */
    float factor = gradient > 0x1p-100F ? sqrtf(sqrtf(input) / sqrtf(gradient)) : 0;
    for (size_t first = 0; first < rows; first += band) {
        float *scaled = stats->scaled + first * seen->rows + token * band;
        memset(scaled, 0, band * sizeof *scaled);
        row_kernels()->add(scaled, g + first, factor, band);
    }
}

static bool see_linear(void *context, const OutputGradients *seen, GError **error)
{
    GradientStats *stats = context;
    if (seen->group->kind != GROUP_DENSE)
        return true;
    size_t band = gradient_stats_band(seen->node), bands = seen->node->width / band;
    LinearSums *sums = g_hash_table_lookup(stats->sums, seen->node);
    if (!sums) {
        sums = g_new(LinearSums, 1);
        *sums = (LinearSums){g_new0(Hessian, bands + 1), g_new0(float, stats->tokens),
                             g_new0(float, stats->tokens)};
        g_hash_table_insert(stats->sums, (void *)seen->node, sums);
        for (size_t i = 0; i < bands; i++)
            if (!hessian_start(&sums->bands[i], band, error))
                return false;
    }
    if (stats->scaled_floats < seen->rows * seen->node->width) {
        g_free(stats->scaled);
        stats->scaled_floats = seen->rows * seen->node->width;
        stats->scaled = runtime_floats(stats->scaled_floats, error);
    }
    stats->seen = seen;
    if (!stats->scaled ||
        !runtime_each_row(stats->runtime, seen->rows, measure_token, stats, error))
        return false;
    for (size_t i = 0; i < bands; i++)
        if (!hessian_add(&sums->bands[i], stats->scaled + i * band * seen->rows, seen->rows,
                         stats->runtime, error))
            return false;
    return true;
}

/* A group's matrices share one Hessian, and each has the same say in its tokens' weights. */
static bool store_group(const GradientStats *stats, const LinearGroup *group, GError **error)
{
    g_autofree float *weights = g_new0(float, stats->tokens);
    for (size_t i = 0; i < group->count; i++) {
        const LinearSums *sums = g_hash_table_lookup(stats->sums, group->linears[i]);
        float total =
            row_kernels()->dot(sums->input_energies, sums->gradient_energies, stats->tokens);
        for (size_t token = 0; total > 0 && token < stats->tokens; token++)
            weights[token] += sums->gradient_energies[token] / total * (float)stats->tokens;

        uint64_t offset = offset_of(stats, group->linears[i]);
        for (Hessian *band = sums->bands; band->sums; band++) {
            size_t size = band->columns * band->columns * sizeof(float);
            hessian_finish(band);
            if (!calib_store_write(stats->store, offset, band->sums, size, error))
                return false;
            offset += size;
        }
    }
    return calib_store_write(stats->store, offset_of(stats, group), weights,
                             stats->tokens * sizeof *weights, error);
}

static bool block_done(void *context, const Block *block, GError **error)
{
    GradientStats *stats = context;
    for (size_t i = 0; i < block->graph->group_count; i++) {
        const LinearGroup *group = &block->graph->groups[i];
        if (group->kind == GROUP_DENSE && !store_group(stats, group, error))
            return false;
    }
    g_hash_table_remove_all(stats->sums);
    return true;
}

static bool see_output(void *context, const LogitsSlab *slab, const float *slopes G_GNUC_UNUSED,
                       GError **error)
{
    GradientStats *stats = context;
    return slab->first_row > 0 || hessian_add(&stats->as_output, slab->models[0].hidden,
                                              slab->tokens, stats->runtime, error);
}

static bool see_lookup(void *context, const OutputGradients *seen, GError **error)
{
    GradientStats *stats = context;
    return seen->node != stats->network->token_embedding ||
           hessian_add(&stats->as_input, seen->gradients, seen->rows, stats->runtime, error);
}

/* A checkpoint holds the embedding's two matrices, and says that the store is full. */
static bool measure(GradientStats *stats, CalibCheckpoint *checkpoint, GError **error)
{
    SampledLoss loss = {.see_output = see_output, .context = stats};
    GradientObserver observer = {see_linear, see_lookup, block_done, stats};
    if (!backward_run(stats->network, checkpoint->calibration->sequences,
                      network_loss(stats->network, &loss), &observer, stats->runtime, error))
        return false;
    g_clear_pointer(&stats->scaled, g_free);
    size_t count = stats->network->n_embd * stats->network->n_embd;
    return !calib_checkpoint_is_due(checkpoint) ||
           (calib_store_sync(stats->store, error) &&
            calib_checkpoint_save(
                checkpoint,
                g_variant_new("(@ay@ay)", calib_checkpoint_floats(stats->as_input.sums, count),
                              calib_checkpoint_floats(stats->as_output.sums, count)),
                error));
}

static bool resume(GradientStats *stats, CalibCheckpoint *checkpoint, GError **error)
{
    g_autoptr(GVariant) state = calib_checkpoint_load(checkpoint, "(ayay)", error);
    size_t count = stats->network->n_embd * stats->network->n_embd;
    float *sums[] = {stats->as_input.sums, stats->as_output.sums};
    for (size_t i = 0; state && i < G_N_ELEMENTS(sums); i++) {
        g_autoptr(GVariant) saved = g_variant_get_child_value(state, i);
        const void *values = calib_checkpoint_get_floats(saved, count);
        if (!values)
            return calib_checkpoint_refuse(checkpoint, error);
        memcpy(sums[i], values, count * sizeof *sums[i]);
    }
    return state != NULL;
}

GradientStats *gradient_stats_measure(const Calibration *calibration, GError **error)
{
    const Network *network = calibration->network;
    g_autoptr(GradientStats) stats = g_new(GradientStats, 1);
    *stats = (GradientStats){network,
                             calibration->sequences->count * calibration->sequences->length,
                             calib_store_new(),
                             g_hash_table_new_full(NULL, NULL, NULL, g_free),
                             .runtime = &calibration->runtime,
                             .sums = g_hash_table_new_full(NULL, NULL, NULL, linear_sums_free)};
    lay_out(network, stats->tokens, stats->store, stats->offsets);
    bool found;
    g_autofree char *path = calib_checkpoints_file(calibration, "gradients", &found);
    CalibCheckpoint checkpoint = {.calibration = calibration, .name = "gradients"};
    if (!calib_store_open(stats->store, path, error) ||
        !hessian_start(&stats->as_input, network->n_embd, error) ||
        !hessian_start(&stats->as_output, network->n_embd, error))
        return NULL;
    bool done = found && calib_checkpoint_exists(&checkpoint) ? resume(stats, &checkpoint, error)
                                                              : measure(stats, &checkpoint, error);
    return done ? g_steal_pointer(&stats) : NULL;
}

void gradient_stats_free(GradientStats *stats)
{
    if (!stats)
        return;
    calib_store_free(stats->store);
    g_hash_table_unref(stats->offsets);
    g_hash_table_unref(stats->sums);
    hessian_clear(&stats->as_input);
    hessian_clear(&stats->as_output);
    g_free(stats->scaled);
    g_free(stats);
}

bool gradient_stats_read_token_weights(const GradientStats *stats, const LinearGroup *group,
                                       float *weights, GError **error)
{
    return calib_store_read(stats->store, offset_of(stats, group), weights,
                            stats->tokens * sizeof *weights, error);
}

bool gradient_stats_read_covariance(const GradientStats *stats, const Node *linear,
                                    const uint32_t *output_rows, Hessian *covariance,
                                    GError **error)
{
    size_t rows = linear->width, band = gradient_stats_band(linear);
    g_autofree float *values = runtime_floats(band * band, error);
    if (!values || !hessian_start(covariance, rows, error))
        return false;
    for (size_t first = 0; first < rows; first += band) {
        if (!calib_store_read(stats->store, offset_of(stats, linear) + first * band * sizeof(float),
                              values, band * band * sizeof(float), error))
            return false;
        for (size_t i = 0; i < band; i++) {
            float *row =
                covariance->sums + (output_rows ? output_rows[first + i] : first + i) * rows;
            for (size_t k = 0; k < band; k++)
                row[output_rows ? output_rows[first + k] : first + k] = values[i * band + k];
        }
    }
    return true;
}

void gradient_stats_add_embedding(const GradientStats *stats, bool tied, Hessian *hessian)
{
    size_t count = hessian->columns * hessian->columns;
    row_kernels()->add(hessian->sums, stats->as_input.sums, 1, count);
    float scale = stats->network->logit_scale;
    if (tied)
        row_kernels()->add(hessian->sums, stats->as_output.sums,
                           MEAN_LOGIT_CURVATURE * scale * scale, count);
}
