#include "methods/activation_scales.h"

#include "calib/block_walk.h"
#include "quant/codec.h"
#include "quant/scaled/range_observer.h"

#include <math.h>
#include <string.h>

/* The newest sequence's share of a moving average, as in PyTorch. */
#define AVERAGING 0.01F
/* Squares of these stay finite. */
#define MAX_ACTIVATION 0x1p48F

/* The range of one group's inputs, while it is being found. */
typedef struct {
    size_t leader;
    RangeObserver *observer; /* NULL if no matrix needs the range, and once it is found */
    float *divisors;         /* NULL, or what AWQ divides the inputs by */
    bool averaged;
    float ends[2]; /* the moving averages of the least and greatest */
    size_t sequences;
} InputRange;

struct ActivationScales {
    Refinement *refinement;
    /* For each tensor: the first that shares its inputs, or NO_TENSOR. A stack's experts share
     * their scale, as vLLM's kernels need, so one that calibration never reaches has it too. */
    size_t *leaders;
    const View *found; /* a scale for each tensor that leads */

    /* While it runs. */
    ModelRun model;
    InputRange *ranges; /* by group */
    float *values;      /* of `found` */
};

static bool is_static(const Refinement *refinement, size_t tensor)
{
    return tensor != NO_TENSOR && refinement_storage(refinement, tensor)->scheme.static_activations;
}

/* Gives the group's tensors their leader, and returns that; or NO_TENSOR. */
static size_t join_group(const ActivationScales *scales, const LinearGroup *group)
{
    size_t leader = NO_TENSOR;
    for (size_t i = 0; group->kind != GROUP_ROUTER && i < group->count * group->n_matrix; i++) {
        const Node *linear = group->linears[i / group->n_matrix];
        size_t tensor = refinement_locate(scales->refinement, linear, i % group->n_matrix).tensor;
        if (!is_static(scales->refinement, tensor))
            continue;
        if (leader == NO_TENSOR)
            leader = tensor;
        scales->leaders[tensor] = leader;
    }
    return leader;
}

ActivationScales *activation_scales_new(Refinement *refinement, GError **error)
{
    const Network *network = refinement->network;
    const ExportTensor *tensors = refinement->export.tensors;
    size_t count = refinement->export.tensor_count;
    g_autoptr(ActivationScales) scales = g_new(ActivationScales, 1);
    *scales = (ActivationScales){
        .refinement = refinement,
        .leaders = g_new(size_t, count),
        .found = refinement_keep(refinement, calib_store_new_vector(refinement->store, count))};
    size_t output = refinement_tensor(refinement, network->output.weight);
    for (size_t i = 0; i < count; i++)
        scales->leaders[i] = i == output && is_static(refinement, i) ? i : NO_TENSOR;
    for (size_t block = 0; block < network->block_count; block++)
        for (size_t i = 0; i < network->blocks[block].group_count; i++)
            join_group(scales, &network->blocks[block].groups[i]);

    for (size_t i = 0; i < count; i++) {
        if (!is_static(refinement, i))
            continue;
        /* A checkpoint may store keys and values that nothing computes, fused with queries. */
        for (const ExportTensor *other = &tensors[i] + tensors[i].next_fused;
             other != &tensors[i] && scales->leaders[i] == NO_TENSOR; other += other->next_fused)
            scales->leaders[i] = scales->leaders[other - tensors];
        if (scales->leaders[i] != NO_TENSOR)
            continue;
        status_set(error, STATUS_FAILED,
                   "%s: calibration does not reach %s, so it can have no static scale; --exclude "
                   "it, or use --activations dynamic",
                   refinement->export.model->path, tensors[i].source_name);
        return NULL;
    }
    return g_steal_pointer(&scales);
}

void activation_scales_free(ActivationScales *scales)
{
    if (!scales)
        return;
    g_free(scales->leaders);
    g_free(scales->values);
    g_free(scales);
}

unsigned activation_scales_passes(const ActivationScales *scales)
{
    return range_observer_max_passes(scales->refinement->target.format->request.range);
}

static bool range_start(InputRange *range, const Refinement *refinement, size_t leader,
                        GError **error)
{
    if (!is_static(refinement, leader))
        return true;
    QuantScheme scheme = refinement_storage(refinement, leader)->scheme;
    /* NVFP4's is the scale of its groups' scales, which are E4M3. */
    if (scheme.levels == LEVELS_E2M1) {
        scheme.levels = LEVELS_FP8;
        scheme.scale_type = type_get(TYPE_F32);
    }
    scheme.bits = 8;
    scheme.granularity = PER_TENSOR;
    const View *divisors = refinement->input_divisors[leader];
    *range = (InputRange){.leader = leader,
                          .observer = range_observer_new(&scheme),
                          .divisors = divisors ? g_new(float, divisors->rows) : NULL,
                          .averaged = scheme.range == RANGE_MOVING_AVERAGE};
    return !divisors || view_read(divisors, 0, divisors->rows, range->divisors, error);
}

static void range_clear(InputRange *range)
{
    range_observer_free(range->observer);
    g_free(range->divisors);
    *range = (InputRange){0};
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InputRange, range_clear)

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

/* A sequence at a time, so that the size of a batch changes nothing. It changes `values`. */
static bool add_sequence(const ActivationScales *scales, InputRange *range, float *values,
                         size_t rows, size_t columns, GError **error)
{
    for (size_t row = 0; range->divisors && row < rows; row++)
        for (size_t i = 0; i < columns; i++)
            values[row * columns + i] /= range->divisors[i];
    if (!(codec_peak(values, rows * columns) <= MAX_ACTIVATION))
        return refinement_refuse_not_finite(scales->refinement, error);
    if (range->averaged)
        add_to_average(range, values, rows * columns);
    else
        range_observer_add(range->observer, values, rows * columns);
    return true;
}

static bool see_inputs(void *context, const GroupInputs *inputs, GError **error)
{
    ActivationScales *scales = context;
    InputRange *range = &scales->ranges[inputs->group->index];
    if (!range->observer)
        return true;
    size_t rows = inputs->rows / scales->model.pass->sequences, columns = inputs->columns;
    g_autofree float *sequence = g_new0(float, rows *columns);
    for (size_t first = 0; first < inputs->rows; first += rows) {
        for (size_t i = 0; i < rows; i++) {
            size_t row = inputs->routing ? inputs->routing->rows[first + i] : first + i;
            memcpy(sequence + i * columns, inputs->values + row * columns, columns * sizeof(float));
        }
        if (!add_sequence(scales, range, sequence, rows, columns, error))
            return false;
    }
    return true;
}

/* Some ranges take several passes over the inputs. */
static void end_pass(ActivationScales *scales, InputRange *range)
{
    SharedScales shared;
    if (range->averaged)
        range_observer_add(range->observer, range->ends, G_N_ELEMENTS(range->ends));
    if (!range->observer || !range_observer_finish(range->observer, &shared))
        return;
    scales->values[range->leader] = shared.scale;
    range_clear(range);
}

static bool measure_block(void *context, const Graph *graph, GError **error)
{
    ActivationScales *scales = context;
    g_autofree InputRange *ranges = g_new0(InputRange, graph->group_count);
    scales->ranges = ranges;
    bool done = true;
    for (size_t i = 0; done && i < graph->group_count; i++)
        done = range_start(&ranges[i], scales->refinement, join_group(scales, &graph->groups[i]),
                           error);
    /* Only the last pass moves the hidden state on. */
    InputObserver observer = {see_inputs, scales};
    for (unsigned left = activation_scales_passes(scales); done && left-- > 0;) {
        done = (left ? forward_observe : forward_block)(&scales->model, &observer, error);
        scales->model.pass->runtime->progress->done += left ? graph->weight_count : 0;
        for (size_t i = 0; done && i < graph->group_count; i++)
            end_pass(scales, &ranges[i]);
    }
    for (size_t i = 0; i < graph->group_count; i++)
        range_clear(&ranges[i]);
    return done;
}

static bool measure_output(ActivationScales *scales, GError **error)
{
    const Refinement *refinement = scales->refinement;
    g_auto(InputRange) range = {0};
    if (!range_start(&range, refinement,
                     refinement_tensor(refinement, refinement->network->output.weight), error) ||
        !forward_finish(&scales->model, error))
        return false;
    const Activations *hidden = hidden_state_output(scales->model.state);
    g_autofree float *sequence = g_new(float, hidden->length * hidden->width);
    while (range.observer) {
        for (size_t i = 0; i < hidden->count; i++)
            if (!activations_read(hidden, i, 1, sequence, error) ||
                !add_sequence(scales, &range, sequence, hidden->length, hidden->width, error))
                return false;
        end_pass(scales, &range);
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
    scales->values = g_new0(float, scales->found->rows);
    BlockWalk walk = {"activations", {&scales->model}, measure_block,
                      save_values,   load_values,      .context = scales};
    bool done = block_walk(calibration, walk, error) && measure_output(scales, error);
    model_run_clear(&scales->model);
    return done && calib_store_write_vector(scales->found, scales->values, error);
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
