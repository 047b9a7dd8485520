#include "methods/awq/scales.h"

#include "nn/kernels/row_kernels.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

/* Scaled activations and weights stay well within F16's range. */
#define MAX_SCALE 32.0F
/* A channel is dead below this share of the mean energy. */
#define MIN_ENERGY 1e-12F

enum { SAMPLED_ROWS = 96 };

/* Alpha and beta. The first of both make no scaling at all. */
static const float input_powers[] = {0, 0.15F, 0.25F, 0.35F, 0.45F, 0.55F, 0.7F, 0.9F};
static const float weight_powers[] = {0, 0.3F, 0.6F, 0.9F};
enum { CANDIDATES = G_N_ELEMENTS(input_powers) * G_N_ELEMENTS(weight_powers) };

typedef struct {
    const ScaleSearch *search;
    float *inputs, *weights; /* each channel's mean square, over that of all; 0 if it is dead */
    double errors[CANDIDATES][MAX_GROUP_LINEARS];
} ScaleTrial;

static void divide_by_mean(float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    for (size_t i = 0; i < count; i++) {
        float share = sum > 0 && isfinite(sum) ? (float)(values[i] / sum * (double)count) : 0;
        values[i] = share > MIN_ENERGY ? share : 0;
    }
}

static void measure_channels(const ScaleTrial *trial)
{
    const ScaleSearch *search = trial->search;
    const AwqFold *fold = search->fold;
    for (size_t column = 0; column < fold->group->input->width; column++)
        trial->inputs[fold->source.channel_of[column]] += hessian_diagonal(&fold->hessian, column);
    for (size_t m = 0; m < fold->group->count; m++) {
        if (!refinement_is_quantized(search->refinement, fold->tensors[m]))
            continue;
        const Weights *matrix = block_weights(search->block, fold->group->linears[m]);
        g_autofree float *squares = g_new0(float, fold->group->input->width);
        for (size_t row = 0; row < matrix->rows; row++)
            row_kernels()->add_squares(squares, matrix->values + row * fold->group->input->width,
                                       fold->group->input->width);
        divide_by_mean(squares, fold->group->input->width);
        for (size_t column = 0; column < fold->group->input->width; column++)
            trial->weights[fold->source.channel_of[column]] += squares[column];
    }
    divide_by_mean(trial->inputs, fold->source.channels);
    divide_by_mean(trial->weights, fold->source.channels);
}

static bool is_dead(const ScaleTrial *trial, size_t channel)
{
    return trial->inputs[channel] == 0 || trial->weights[channel] == 0;
}

/* The scales of the live channels have a geometric mean of 1, before they are bounded. */
static void make_scales(const ScaleTrial *trial, size_t candidate, float *scales)
{
    float of_inputs = input_powers[candidate / G_N_ELEMENTS(weight_powers)] / 2;
    float of_weights = weight_powers[candidate % G_N_ELEMENTS(weight_powers)] / 2;
    size_t channels = trial->search->fold->source.channels, live = 0;
    double sum = 0;
    for (size_t i = 0; i < channels; i++) {
        if (is_dead(trial, i))
            continue;
        scales[i] = of_inputs * logf(trial->inputs[i]) - of_weights * logf(trial->weights[i]);
        sum += scales[i];
        live++;
    }
    for (size_t i = 0; i < channels; i++) {
        float scale = is_dead(trial, i) ? 1 : expf(scales[i] - (float)(sum / (double)live));
        scales[i] = CLAMP(scale, 1 / MAX_SCALE, MAX_SCALE);
    }
}

/* Rounding errors are nearly independent, so the Hessian's diagonal gives their expected cost,
 * with less noise on a sample than the whole would. */
static double output_error(const TensorStorage *storage, const Weights *matrix, const float *scales,
                           const float *energies, Scratch *scratch)
{
    size_t rows = MIN(matrix->rows, SAMPLED_ROWS), columns = matrix->columns;
    scratch_reserve(scratch, rows * columns);
    for (size_t row = 0; row < rows; row++) {
        const float *from = matrix->values + matrix->rows * row / rows * columns;
        for (size_t i = 0; i < columns; i++)
            scratch->weights[row * columns + i] = from[i] * scales[i];
    }
    if (!(codec_peak(scratch->weights, rows * columns) <= round_trip_largest(storage)))
        return INFINITY;
    round_trip(storage, rows, columns, energies, scratch);

    const RowKernels *kernels = row_kernels();
    g_autofree float *squares = g_new0(float, columns);
    kernels->add(scratch->decoded, scratch->weights, -1, rows * columns);
    for (size_t row = 0; row < rows; row++)
        kernels->add_squares(squares, scratch->decoded + row * columns, columns);
    return kernels->dot(squares, energies, columns);
}

static bool try_candidate(void *context, size_t candidate, unsigned worker,
                          GError **error G_GNUC_UNUSED)
{
    ScaleTrial *trial = context;
    const ScaleSearch *search = trial->search;
    const AwqFold *fold = search->fold;
    g_autofree float *own = g_new0(float, fold->source.channels);
    g_autofree float *scales = g_new0(float, fold->group->input->width);
    g_autofree float *energies = g_new(float, fold->group->input->width);
    make_scales(trial, candidate, own);
    for (size_t i = 0; i < fold->group->input->width; i++) {
        scales[i] = own[fold->source.channel_of[i]];
        energies[i] = hessian_diagonal(&fold->hessian, i) / (scales[i] * scales[i]);
    }
    for (size_t m = 0; m < fold->group->count; m++) {
        size_t tensor = fold->tensors[m];
        if (refinement_is_quantized(search->refinement, tensor))
            trial->errors[candidate][m] =
                output_error(refinement_storage(search->refinement, tensor),
                             block_weights(search->block, fold->group->linears[m]), scales,
                             energies, &search->scratches[worker]);
    }
    return true;
}

/* Outputs differ in size for no reason that matters, so each matrix's error counts as a share of
 * its weights' own output. */
static size_t best_candidate(const ScaleTrial *trial)
{
    const ScaleSearch *search = trial->search;
    const AwqFold *fold = search->fold;
    double worths[MAX_GROUP_LINEARS] = {0}, least = INFINITY;
    for (size_t m = 0; m < fold->group->count; m++) {
        const Weights *matrix = block_weights(search->block, fold->group->linears[m]);
        size_t count = matrix->rows * matrix->columns;
        double squares = row_kernels()->dot(matrix->values, matrix->values, count);
        if (squares > 0)
            worths[m] = (double)matrix->rows / (double)MIN(matrix->rows, SAMPLED_ROWS) / squares;
    }
    size_t best = 0;
    for (size_t candidate = 0; candidate < CANDIDATES; candidate++) {
        double cost = 0;
        for (size_t m = 0; m < fold->group->count; m++)
            cost += worths[m] * trial->errors[candidate][m];
        if (cost < least) {
            least = cost;
            best = candidate;
        }
    }
    return best;
}

/* The norm is rounded first, and the scale follows from it. Where that takes the scale far from
 * the one wanted, the type is too coarse there, and the channel stays as it is. */
static bool suit_to_norm(const ScaleSearch *search, float *scales, GError **error)
{
    const AwqFold *fold = search->fold;
    const Type *type = refinement_storage(search->refinement, fold->source_tensor)->type;
    const View *view = search->refinement->target.export->tensors[fold->source_tensor].view;
    g_autofree float *gains = g_new(float, fold->source.channels);
    if (!view_read(view, fold->source.first_row, fold->source.channels, gains, error))
        return false;
    for (size_t i = 0; i < fold->source.channels; i++) {
        float gain = gains[i] + fold->norm_offset, stored = gain / scales[i] - fold->norm_offset;
        float block = 0, exact = 0;
        if (fabsf(stored) <= type->largest) {
            codec_encode(type, &stored, 1, 1, NULL, &block);
            codec_decode(type, &block, 1, &stored);
            exact = gain / (stored + fold->norm_offset);
        }
        scales[i] = exact > 0.8F * scales[i] && exact < 1.25F * scales[i] ? exact : 1;
    }
    return true;
}

bool awq_search_scales(const ScaleSearch *search, float *scales, GError **error)
{
    g_autofree float *inputs = g_new0(float, search->fold->source.channels);
    g_autofree float *weights = g_new0(float, search->fold->source.channels);
    ScaleTrial trial = {.search = search, .inputs = inputs, .weights = weights};
    measure_channels(&trial);
    if (!runtime_spread(search->runtime, CANDIDATES, try_candidate, &trial, error))
        return false;
    make_scales(&trial, best_candidate(&trial), scales);
    return search->fold->source.node->parameter.weight->view->shape.rank > 1 ||
           suit_to_norm(search, scales, error);
}
