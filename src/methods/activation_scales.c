#include "methods/activation_scales.h"

#include "calib/block_walk.h"
#include "calib/checkpoint.h"
#include "nn/mixture.h"
#include "quant/codec.h"
#include "quant/scaled/range_observer.h"

#include <math.h>
#include <string.h>

/* The newest sequence's share of a moving average, as in PyTorch. */
#define AVERAGING 0.01F
/* Squares of these stay finite. */
#define MAX_ACTIVATION 0x1p48F

/* Where inputs are seen: at a tap, or at one of these. A block's experts share their scales, as
 * vLLM's kernels need, so one that calibration never visits has them too. */
enum { SITE_EXPERTS_UP = TAP_OUTPUT + 1, SITE_EXPERTS_DOWN, SITE_COUNT };

/* The range of one site's inputs, while it is being found. */
typedef struct {
    size_t tensor;         /* the first layer that needs it */
    RangeObserver *survey; /* NULL if none does, and once it is found */
    float *divisors;
    bool averaged;
    float ends[2]; /* the moving averages of the least and greatest */
    size_t sequences;
} InputRange;

struct ActivationScales {
    Refinement *refinement;
    size_t *leaders;   /* for each tensor: the first that shares its inputs, or NO_TENSOR */
    size_t *of_sites;  /* those first ones, by block and site; the output layer comes last */
    const View *found; /* a scale for each tensor that leads */
    InputRange ranges[SITE_COUNT];
    const Calibration *calibration;
    float *values;
};

static bool is_static(const Refinement *refinement, size_t tensor)
{
    return tensor != NO_TENSOR && refinement_storage(refinement, tensor)->scheme.static_activations;
}

static size_t *leader_at(const ActivationScales *scales, size_t block, unsigned site)
{
    return &scales->of_sites[block * SITE_COUNT + site];
}

static void join(const ActivationScales *scales, size_t block, unsigned site, size_t tensor)
{
    size_t *leader = leader_at(scales, block, site);
    if (site == TAP_NONE || !is_static(scales->refinement, tensor))
        return;
    *leader = *leader == NO_TENSOR ? tensor : *leader;
    scales->leaders[tensor] = *leader;
}

static void join_block(const ActivationScales *scales, size_t block)
{
    const Refinement *refinement = scales->refinement;
    const Network *network = refinement->network;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        const ExportTensor *weight = network->blocks[block].modules[kind].weight;
        bool is_down = kind == MODULE_EXPERT_DOWN;
        if (!is_down && kind != MODULE_EXPERT_GATE && kind != MODULE_EXPERT_UP) {
            join(scales, block, module_tap(kind), refinement_place(refinement, weight));
            continue;
        }
        for (size_t expert = 0; weight && expert < network->experts; expert++)
            join(scales, block, is_down ? SITE_EXPERTS_DOWN : SITE_EXPERTS_UP,
                 refinement_expert_place(refinement, weight, expert).tensor);
    }
}

/* A checkpoint may store keys and values that nothing computes, beside queries with their inputs.
 */
static void join_fused(const ActivationScales *scales, size_t tensor)
{
    const ExportTensor *tensors = scales->refinement->export.tensors, *own = &tensors[tensor];
    for (const ExportTensor *other = own + own->next_fused;
         other != own && scales->leaders[tensor] == NO_TENSOR; other += other->next_fused)
        scales->leaders[tensor] = scales->leaders[other - tensors];
}

static size_t *no_tensors(size_t count)
{
    size_t *tensors = g_new(size_t, count);
    for (size_t i = 0; i < count; i++)
        tensors[i] = NO_TENSOR;
    return tensors;
}

ActivationScales *activation_scales_new(Refinement *refinement, GError **error)
{
    const Network *network = refinement->network;
    size_t count = refinement->export.tensor_count;
    g_autoptr(ActivationScales) scales = g_new(ActivationScales, 1);
    *scales = (ActivationScales){
        .refinement = refinement,
        .leaders = no_tensors(count),
        .of_sites = no_tensors((network->block_count + 1) * SITE_COUNT),
        .found = refinement_keep(refinement, calib_store_new_vector(refinement->store, count))};
    for (size_t block = 0; block < network->block_count; block++)
        join_block(scales, block);
    join(scales, network->block_count, TAP_OUTPUT,
         refinement_place(refinement, network->output.weight));
    for (size_t i = 0; i < count; i++) {
        if (!is_static(refinement, i))
            continue;
        join_fused(scales, i);
        if (scales->leaders[i] != NO_TENSOR)
            continue;
        status_set(error, STATUS_FAILED,
                   "%s: calibration does not reach %s, so it can have no static scale; --exclude "
                   "it, or use --activations dynamic",
                   refinement->export.model->path, refinement->export.tensors[i].source_name);
        return NULL;
    }
    return g_steal_pointer(&scales);
}

static void gauge_clear(InputRange *range)
{
    range_observer_free(range->survey);
    g_free(range->divisors);
    *range = (InputRange){0};
}

void activation_scales_free(ActivationScales *scales)
{
    if (!scales)
        return;
    for (unsigned site = 0; site < SITE_COUNT; site++)
        gauge_clear(&scales->ranges[site]);
    g_free(scales->leaders);
    g_free(scales->of_sites);
    g_free(scales->values);
    g_free(scales);
}

unsigned activation_scales_passes(const ActivationScales *scales)
{
    return range_observer_max_passes(scales->refinement->layout->target.request.range);
}

static bool start_gauges(ActivationScales *scales, size_t block, GError **error)
{
    const Refinement *refinement = scales->refinement;
    for (unsigned site = TAP_QKV; site < SITE_COUNT; site++) {
        InputRange *range = &scales->ranges[site];
        size_t tensor = *leader_at(scales, block, site);
        if (tensor == NO_TENSOR)
            continue;
        QuantScheme scheme = refinement_storage(refinement, tensor)->scheme;
        /* NVFP4's is the scale of its groups' scales, which are E4M3. */
        if (scheme.levels == LEVELS_E2M1) {
            scheme.levels = LEVELS_FP8;
            scheme.scale_type = type_get(TYPE_F32);
        }
        scheme.bits = 8;
        scheme.granularity = PER_TENSOR;
        const View *divisors = refinement->input_divisors[tensor];
        *range = (InputRange){.tensor = tensor,
                              .survey = range_observer_new(&scheme),
                              .divisors = divisors ? g_new(float, divisors->rows) : NULL,
                              .averaged = scheme.range == RANGE_MOVING_AVERAGE};
        if (divisors && !view_read(divisors, 0, divisors->rows, range->divisors, error))
            return false;
    }
    return true;
}

static void add_to_average(InputRange *range, const float *values, size_t count)
{
    float least = values[0], greatest = values[0], share = range->sequences++ ? AVERAGING : 1;
    for (size_t i = 1; i < count; i++) {
        least = MIN(least, values[i]);
        greatest = MAX(greatest, values[i]);
    }
    range->ends[0] += share * (least - range->ends[0]);
    range->ends[1] += share * (greatest - range->ends[1]);
}

/* A sequence at a time, so that the size of a batch changes nothing. */
static bool add_sequence(const ActivationScales *scales, InputRange *range, const float *values,
                         size_t count, GError **error)
{
    if (!range->survey)
        return true;
    if (!(codec_peak(values, count) <= MAX_ACTIVATION))
        return refinement_refuse_not_finite(scales->refinement, error);
    if (range->averaged)
        add_to_average(range, values, count);
    else
        range_observer_add(range->survey, values, count);
    return true;
}

static bool see_inputs(void *context, const Inputs *inputs, GError **error)
{
    ActivationScales *scales = context;
    InputRange *range = &scales->ranges[inputs->tap];
    if (!range->survey)
        return true;
    size_t columns = inputs->columns, count = scales->calibration->sequences->length * columns;
    g_autofree float *divided = range->divisors ? g_new0(float, count) : NULL;
    for (size_t first = 0; first < inputs->tokens * columns; first += count) {
        const float *values = inputs->values + first;
        for (size_t start = 0; divided && start < count; start += columns)
            for (size_t i = 0; i < columns; i++)
                divided[start + i] = values[start + i] / range->divisors[i];
        if (!add_sequence(scales, range, divided ? divided : values, count, error))
            return false;
    }
    return true;
}

static bool see_experts(void *context, const Block *block, const Mixture *mixture, GError **error)
{
    ActivationScales *scales = context;
    const Network *network = block->network;
    size_t visits = mixture->length * network->experts_used, width = network->expert_width;
    g_autofree float *active = g_new(float, visits *width);
    for (size_t token = 0; token < mixture->tokens; token += mixture->length) {
        const uint32_t *own = mixture->visits + token * network->experts_used;
        for (size_t i = 0; i < visits; i++)
            memcpy(active + i * width, mixture->active + own[i] * width, width * sizeof *active);
        if (!add_sequence(scales, &scales->ranges[SITE_EXPERTS_UP],
                          mixture->inputs + token * network->width,
                          mixture->length * network->width, error) ||
            !add_sequence(scales, &scales->ranges[SITE_EXPERTS_DOWN], active, visits * width,
                          error))
            return false;
    }
    return true;
}

static void end_pass(ActivationScales *scales)
{
    for (InputRange *range = scales->ranges; range < scales->ranges + SITE_COUNT; range++) {
        SharedScales shared;
        if (range->averaged)
            range_observer_add(range->survey, range->ends, G_N_ELEMENTS(range->ends));
        if (!range->survey || !range_observer_finish(range->survey, &shared))
            continue;
        scales->values[range->tensor] = shared.scale;
        gauge_clear(range);
    }
}

/* Only the last pass moves the streams on. */
static bool measure_block(void *context, const Block *block, Activations *streams,
                          TokenBatch *batch, GError **error)
{
    ActivationScales *scales = context;
    const Runtime *runtime = &scales->calibration->runtime;
    Observer observer = {.see = see_inputs, .context = scales, .see_experts = see_experts};
    if (!start_gauges(scales, block->index, error))
        return false;
    for (unsigned left = activation_scales_passes(scales); left-- > 0;) {
        if (!forward_block(block, streams, batch, &observer,
                           left ? network_last_tap(block->network) : TAP_NONE, runtime, error))
            return false;
        if (left)
            runtime->progress->done += block->network->blocks[block->index].weight_count;
        end_pass(scales);
    }
    return true;
}

static bool measure_output(void *context, Activations *streams, TokenBatch *batch, GError **error)
{
    ActivationScales *scales = context;
    if (!start_gauges(scales, batch->network->block_count, error) ||
        !forward_finish(streams, batch, NULL, &scales->calibration->runtime, error))
        return false;
    Inputs inputs = {NULL, TAP_OUTPUT, batch->normed, streams->length, streams->width};
    while (scales->ranges[TAP_OUTPUT].survey) {
        for (size_t i = 0; i < streams->count; i++)
            if (!activations_read(streams, i, 1, batch->normed, error) ||
                !see_inputs(scales, &inputs, error))
                return false;
        end_pass(scales);
    }
    return true;
}

static GVariant *save_values(void *context, GError **error G_GNUC_UNUSED)
{
    const ActivationScales *scales = context;
    return calib_checkpoint_floats(scales->values, scales->found->rows);
}

static bool load_values(void *context, GVariant *saved)
{
    const ActivationScales *scales = context;
    const void *values = calib_checkpoint_get_floats(saved, scales->found->rows);
    if (values)
        memcpy(scales->values, values, scales->found->rows * sizeof *scales->values);
    return values != NULL;
}

bool activation_scales_search(ActivationScales *scales, const Calibration *calibration,
                              GError **error)
{
    scales->calibration = calibration;
    scales->values = g_new0(float, scales->found->rows);
    BlockWalk walker = {measure_block, measure_output, scales,
                        "activations", save_values,    load_values};
    return walk_blocks(calibration, walker, error) &&
           calib_store_write_vector(scales->found, scales->values, error);
}

bool activation_scales_apply(const ActivationScales *scales, GError **error)
{
    g_autofree float *values = g_new(float, scales->found->rows);
    if (!view_read(scales->found, 0, scales->found->rows, values, error))
        return false;
    for (size_t i = 0; i < scales->found->rows; i++)
        if (scales->leaders[i] != NO_TENSOR)
            scales->refinement->export.tensors[i].input_scale = values[scales->leaders[i]];
    return true;
}
