#include "methods/gptq/gradient_stats.h"

#include "calib/checkpoint.h"
#include "calib/store.h"
#include "nn/backward.h"
#include "nn/kernels/row_kernels.h"

#include <math.h>
#include <string.h>

/* The outputs of a tall matrix are measured in bands, as if those had nothing to do with one
 * another, so that time and disk follow the number of weights. */
enum { TALLEST_BAND = 2048 };

/* The chance that two draws of the next token differ, which scales the output layer's curvature. */
#define USUAL_DOUBT 0.5F

typedef struct {
    size_t rows, band;
    uint64_t offset;
} GradientBands;

struct GradientStats {
    const Network *network;
    const Runtime *runtime; /* only while it is measured */
    size_t tokens;
    CalibStore *store;    /* starts with the tokens' weights */
    GradientBands *bands; /* for each module of each block */
    Hessian as_input, as_output;

    /* Of the block that is being measured. */
    Hessian *sums[MODULE_COUNT];               /* for each band */
    float *input_energies, *gradient_energies; /* by module, then by token */
    float *scaled;
    size_t scaled_room;
};

static GradientBands bands_of(const Network *network, size_t block, ModuleKind kind)
{
    const ExportTensor *tensor = network->blocks[block].modules[kind].weight;
    if (!tensor || module_tap(kind) == TAP_NONE)
        return (GradientBands){0};
    size_t rows = tensor->view->rows;
    size_t part = module_tap(kind) == TAP_UP ? network->blocks[block].shape.feed_width : rows,
           count = 1;
    while (part % count != 0 || part / count > TALLEST_BAND)
        count++;
    return (GradientBands){rows, part / count, 0};
}

static uint64_t bands_bytes(GradientBands bands)
{
    return bands.rows * bands.band * sizeof(float);
}

static uint64_t tokens_offset(const GradientStats *guide, size_t block, Tap tap)
{
    return (block * TAPS_IN_BLOCK + tap - TAP_QKV) * guide->tokens * sizeof(float);
}

void gradient_stats_add_cost(const Calibration *calibration, Forecast *forecast)
{
    const Network *network = calibration->network;
    const Sequences *sequences = calibration->sequences;
    Forecast own =
        backward_forecast(network, sequences->count, sequences->length, &calibration->runtime);
    uint64_t elements = 0;
    for (size_t i = 0; i < network->block_count; i++)
        for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
            elements += bands_bytes(bands_of(network, i, kind)) / sizeof(float);
    forecast->operations += own.operations + HESSIAN_OPERATIONS * (double)elements *
                                                 (double)(sequences->count * sequences->length);
    forecast->memory =
        MAX(forecast->memory, own.memory + elements * sizeof(float) / MAX(network->block_count, 1));
    forecast->disk += own.disk + elements * sizeof(float);
}

typedef struct {
    GradientStats *guide;
    const Gradients *seen;
    size_t band;
} GradientBatch;

static void measure_token(const void *context, size_t token)
{
    const GradientBatch *sighting = context;
    const GradientStats *guide = sighting->guide;
    const Gradients *seen = sighting->seen;
    size_t columns = seen->block->modules[seen->kind].columns;
    size_t at = seen->kind * guide->tokens + seen->first_token + token;
    const float *inputs = seen->inputs + token * columns;
    const float *gradients = seen->gradients + token * seen->stride;
    float input = row_kernels()->dot(inputs, inputs, columns);
    float gradient = row_kernels()->dot(gradients, gradients, seen->rows);
    guide->input_energies[at] = input;
    guide->gradient_energies[at] += gradient;

    /* A token's share of the loss has a heavy tail, which labels that are drawn at random add to.
     * It counts by the root of that share, or a few tokens would decide everything. */
    float factor = gradient > 0x1p-100F ? sqrtf(sqrtf(input) / sqrtf(gradient)) : 0;
    for (size_t first = 0; first < seen->rows; first += sighting->band) {
        float *scaled = guide->scaled + first * seen->tokens + token * sighting->band;
        memset(scaled, 0, sighting->band * sizeof *scaled);
        row_kernels()->add(scaled, gradients + first, factor, sighting->band);
    }
}

static bool see(void *context, const Gradients *seen, GError **error)
{
    GradientStats *guide = context;
    GradientBands bands = guide->bands[seen->block->index * MODULE_COUNT + seen->kind];
    if (guide->scaled_room < seen->tokens * seen->rows) {
        g_free(guide->scaled);
        if (!(guide->scaled =
                  runtime_floats(guide->scaled_room = seen->tokens * seen->rows, error)))
            return false;
    }
    GradientBatch sighting = {guide, seen, bands.band};
    if (!runtime_each_row(guide->runtime, seen->tokens, measure_token, &sighting, error))
        return false;
    if (!guide->sums[seen->kind])
        guide->sums[seen->kind] = g_new0(Hessian, bands.rows / bands.band + 1);
    for (size_t first = 0; first < seen->rows; first += bands.band) {
        Hessian *sums = &guide->sums[seen->kind][(seen->first_row + first) / bands.band];
        Inputs band = {.values = guide->scaled + first * seen->tokens, seen->tokens, bands.band};
        if ((!sums->sums && !hessian_start(sums, bands.band, error)) ||
            !hessian_add(sums, &band, guide->runtime, error))
            return false;
    }
    return true;
}

static void forget_sums(GradientStats *guide)
{
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        for (Hessian *sums = guide->sums[kind]; sums && sums->sums; sums++)
            hessian_clear(sums);
        g_clear_pointer(&guide->sums[kind], g_free);
    }
}

/* The matrices at a tap share one covariance, and each has the same say in its tokens' weights. */
static bool write_tokens(const GradientStats *guide, const Block *block, Tap tap, GError **error)
{
    g_autofree float *weights = g_new0(float, guide->tokens);
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        if (module_tap(kind) != tap || !block->modules[kind].tensor)
            continue;
        const float *inputs = guide->input_energies + kind * guide->tokens;
        const float *gradients = guide->gradient_energies + kind * guide->tokens;
        float total = row_kernels()->dot(inputs, gradients, guide->tokens);
        for (size_t i = 0; total > 0 && i < guide->tokens; i++)
            weights[i] += gradients[i] / total * (float)guide->tokens;
    }
    return calib_store_write(guide->store, tokens_offset(guide, block->index, tap), weights,
                             guide->tokens * sizeof *weights, error);
}

static bool block_done(void *context, const Block *block, GError **error)
{
    GradientStats *guide = context;
    for (Tap tap = TAP_QKV; tap <= network_last_tap(block->network); tap++)
        if (!write_tokens(guide, block, tap, error))
            return false;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        GradientBands bands = guide->bands[block->index * MODULE_COUNT + kind];
        size_t size = bands.band * bands.band * sizeof(float);
        for (size_t i = 0; guide->sums[kind] && guide->sums[kind][i].sums; i++) {
            hessian_finish(&guide->sums[kind][i]);
            if (!calib_store_write(guide->store, bands.offset + i * size, guide->sums[kind][i].sums,
                                   size, error))
                return false;
        }
    }
    forget_sums(guide);
    memset(guide->gradient_energies, 0, MODULE_COUNT * guide->tokens * sizeof(float));
    return true;
}

static bool see_output(void *context, const Inputs *inputs, size_t first_token G_GNUC_UNUSED,
                       size_t first_row, size_t rows G_GNUC_UNUSED,
                       const float *shares G_GNUC_UNUSED, const float *slopes G_GNUC_UNUSED,
                       GError **error)
{
    GradientStats *guide = context;
    return first_row > 0 || hessian_add(&guide->as_output, inputs, guide->runtime, error);
}

static bool see_embedding(void *context, const Activations *gradients, GError **error)
{
    GradientStats *guide = context;
    g_autofree float *rows = runtime_floats(gradients->length * gradients->width, error);
    Inputs sequence = {.values = rows, gradients->length, gradients->width};
    for (size_t i = 0; rows && i < gradients->count; i++)
        if (!activations_read(gradients, i, 1, rows, error) ||
            !hessian_add(&guide->as_input, &sequence, guide->runtime, error))
            return false;
    return rows != NULL;
}

static bool measure(GradientStats *guide, CalibCheckpoint *checkpoint, GError **error)
{
    GradientObserver observer = {.see = see,
                                 .see_output = see_output,
                                 .block_done = block_done,
                                 .see_embedding = see_embedding,
                                 .context = guide};
    const Network *network = guide->network;
    if (!backward_run(network, checkpoint->calibration->sequences, &observer, guide->runtime,
                      error))
        return false;
    g_clear_pointer(&guide->scaled, g_free);
    size_t count = network->width * network->width;
    return !calib_checkpoint_is_due(checkpoint) ||
           (calib_store_sync(guide->store, error) &&
            calib_checkpoint_save(
                checkpoint,
                g_variant_new("(@ay@ay)", calib_checkpoint_floats(guide->as_input.sums, count),
                              calib_checkpoint_floats(guide->as_output.sums, count)),
                error));
}

static bool recall(GradientStats *guide, CalibCheckpoint *checkpoint, GError **error)
{
    g_autoptr(GVariant) state = calib_checkpoint_load(checkpoint, "(ayay)", error);
    size_t count = guide->network->width * guide->network->width;
    float *sums[] = {guide->as_input.sums, guide->as_output.sums};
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
    size_t tokens = calibration->sequences->count * calibration->sequences->length;
    g_autoptr(GradientStats) guide = g_new(GradientStats, 1);
    *guide = (GradientStats){network,
                             &calibration->runtime,
                             tokens,
                             calib_store_new(),
                             .bands = g_new(GradientBands, network->block_count * MODULE_COUNT),
                             .input_energies = g_new0(float, MODULE_COUNT *tokens),
                             .gradient_energies = g_new0(float, MODULE_COUNT *tokens)};
    calib_store_reserve(guide->store, tokens_offset(guide, network->block_count, TAP_QKV));
    for (size_t i = 0; i < network->block_count * MODULE_COUNT; i++) {
        guide->bands[i] = bands_of(network, i / MODULE_COUNT, (ModuleKind)(i % MODULE_COUNT));
        guide->bands[i].offset = calib_store_reserve(guide->store, bands_bytes(guide->bands[i]));
    }
    bool found;
    g_autofree char *path = calib_checkpoints_file(calibration, "guide", &found);
    CalibCheckpoint checkpoint = {.calibration = calibration, .name = "guide"};
    if (!calib_store_open(guide->store, path, error) ||
        !hessian_start(&guide->as_input, network->width, error) ||
        !hessian_start(&guide->as_output, network->width, error) ||
        !(found && calib_checkpoint_exists(&checkpoint) ? recall : measure)(guide, &checkpoint,
                                                                            error))
        return NULL;
    return g_steal_pointer(&guide);
}

void gradient_stats_free(GradientStats *guide)
{
    if (!guide)
        return;
    forget_sums(guide);
    calib_store_free(guide->store);
    hessian_clear(&guide->as_input);
    hessian_clear(&guide->as_output);
    g_free(guide->bands);
    g_free(guide->input_energies);
    g_free(guide->gradient_energies);
    g_free(guide->scaled);
    g_free(guide);
}

bool gradient_stats_read_tokens(const GradientStats *guide, size_t block, Tap tap, float *weights,
                                GError **error)
{
    return calib_store_read(guide->store, tokens_offset(guide, block, tap), weights,
                            guide->tokens * sizeof *weights, error);
}

static size_t place_in(const uint32_t *places, size_t row)
{
    return places ? places[row] : row;
}

bool gradient_stats_read_rows(const GradientStats *guide, size_t block, ModuleKind kind,
                              const uint32_t *places, Hessian *hessian, GError **error)
{
    GradientBands bands = guide->bands[block * MODULE_COUNT + kind];
    g_autofree float *band = runtime_floats(bands.band * bands.band, error);
    if (!band || !hessian_start(hessian, bands.rows, error))
        return false;
    size_t size = bands.band * bands.band * sizeof *band;
    for (size_t first = 0; first < bands.rows; first += bands.band) {
        if (!calib_store_read(guide->store, bands.offset + first / bands.band * size, band, size,
                              error))
            return false;
        for (size_t i = 0; i < bands.band; i++)
            for (size_t k = 0; k < bands.band; k++)
                hessian
                    ->sums[place_in(places, first + i) * bands.rows + place_in(places, first + k)] =
                    band[i * bands.band + k];
    }
    return true;
}

size_t gradient_stats_band(const GradientStats *guide, size_t block, ModuleKind kind)
{
    return guide->bands[block * MODULE_COUNT + kind].band;
}

void gradient_stats_add_embedding(const GradientStats *guide, bool tied, Hessian *hessian)
{
    size_t count = hessian->columns * hessian->columns;
    row_kernels()->add(hessian->sums, guide->as_input.sums, 1, count);
    float scale = guide->network->logit_scale;
    if (tied)
        row_kernels()->add(hessian->sums, guide->as_output.sums, USUAL_DOUBT * scale * scale,
                           count);
}
