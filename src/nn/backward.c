#include "nn/backward.h"

#include "base/integers.h"
#include "nn/block_inputs.h"
#include "nn/kernels/row_kernels.h"
#include "nn/loss.h"

/* The logits twice, and their way back. */
enum { OUTPUT_PRODUCTS = 3 };

typedef struct {
    const Network *network;
    const GradientObserver *observer;
    const Runtime *runtime;
    size_t count;
    /* Every sequence as it entered the first block, then the second, and at last the final norm. */
    Activations *checkpoints;
    Activations *finished;  /* with what the way forward carried */
    Activations *gradients; /* of the checkpoint that the way back has come to */
    Block block;
    TokenBatch *batch;
    Tape *tape;
    float *gradient;    /* the batch's */
    size_t first_token; /* the batch's, among all */
} Journey;

static void journey_clear(Journey *journey)
{
    activations_free(journey->checkpoints);
    activations_free(journey->finished);
    activations_free(journey->gradients);
    block_clear(&journey->block);
    batch_free(journey->batch);
    tape_free(journey->tape);
    g_free(journey->gradient);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Journey, journey_clear)

Forecast backward_forecast(const Network *network, size_t count, size_t length,
                           const Runtime *runtime)
{
    uint64_t token_bytes = network->width * sizeof(float), sequence_bytes = length * token_bytes;
    size_t kept = count * (network->block_count + 1);
    size_t resident = activations_resident(kept, length, network->width, runtime);
    Forecast forecast = forecast_forward(network, count, length, runtime);
    forecast.operations =
        BACKWARD_PASSES * forecast.operations + OUTPUT_PRODUCTS * 2.0 * (double)(count * length) *
                                                    (double)(network->vocabulary * network->width);
    forecast.memory +=
        (resident + activations_resident(count, length, network->width, runtime)) * sequence_bytes +
        MIN(runtime->batch, count) * length * (tape_token_bytes(network) + token_bytes) +
        loss_bytes(network, length);
    forecast.memory += forecast_carried(network, count, length, runtime).memory;
    forecast.disk = 2 * forecast.disk + (kept - resident) * sequence_bytes;
    return forecast;
}

/* The output layer's part of the progress that the way back adds. */
static uint64_t output_work(const Network *network)
{
    double output = OUTPUT_PRODUCTS * (double)(network->vocabulary * network->width);
    double blocks = (BACKWARD_PASSES - 1) * (double)network->block_weights;
    return (uint64_t)(blocks * output / (blocks + output));
}

static bool keep(const Journey *journey, const Activations *streams, size_t checkpoint,
                 GError **error)
{
    return activations_copy(streams, journey->checkpoints, checkpoint * journey->count,
                            journey->batch->residual, error);
}

static bool make_room(Journey *journey, const Activations *streams, GError **error)
{
    const Network *network = journey->network;
    return (journey->checkpoints =
                activations_new(streams->count * (network->block_count + 1), streams->length,
                                network->width, journey->runtime, error)) &&
           (journey->batch = forward_batch(network, streams, journey->runtime, error)) &&
           (journey->tape = tape_new(journey->batch, error)) &&
           (journey->gradient = runtime_floats(
                journey->batch->sequences * streams->length * network->width, error));
}

/* Leaves the checkpoints, and the gradients of the final norm's outputs. */
static bool go_forward(Journey *journey, const Sequences *sequences, GError **error)
{
    const Network *network = journey->network;
    const Runtime *runtime = journey->runtime;
    Activations *streams = journey->finished = forward_embed(network, sequences, runtime, error);
    if (!streams || !make_room(journey, streams, error))
        return false;
    for (size_t i = 0; i < network->block_count; i++)
        if (!keep(journey, streams, i, error) ||
            !block_read(&journey->block, network, i, runtime, error) ||
            !forward_block(&journey->block, streams, journey->batch, NULL, TAP_NONE, runtime,
                           error))
            return false;
    if (!keep(journey, streams, network->block_count, error) ||
        !forward_finish(streams, journey->batch, NULL, runtime, error))
        return false;
    uint64_t work = output_work(network), drawing = work / OUTPUT_PRODUCTS;
    g_autofree Label *labels =
        loss_draw_labels(network, streams, journey->observer->unscored, drawing, runtime, error);
    return labels &&
           (journey->gradients = loss_gradient(network, streams, labels, journey->observer,
                                               work - drawing, runtime, error)) &&
           carried_start(journey->gradients, network, runtime, error);
}

/* Changes the batch's gradient, given a checkpoint in its residual. */
typedef bool Step(Journey *journey, const void *context, GError **error);

static bool step_back(Journey *journey, size_t checkpoint, Step *step, const void *context,
                      uint64_t work, GError **error)
{
    TokenBatch *batch = journey->batch;
    size_t count = journey->count;
    for (size_t first = 0; first < count; first += batch->sequences) {
        batch->sequences = MIN(journey->runtime->batch, count - first);
        journey->first_token = first * batch->length;
        if (!activations_read(journey->checkpoints, checkpoint * count + first, batch->sequences,
                              batch->residual, error) ||
            !activations_read(journey->gradients, first, batch->sequences, journey->gradient,
                              error) ||
            !step(journey, context, error) ||
            !activations_write(journey->gradients, first, batch->sequences, journey->gradient,
                               error))
            return false;
        journey->runtime->progress->done += portion(work, first, first + batch->sequences, count);
    }
    return true;
}

static bool cross_norm(Journey *journey, const void *norm, GError **error G_GNUC_UNUSED)
{
    const TokenBatch *batch = journey->batch;
    size_t width = journey->network->width;
    for (size_t i = 0; i < batch->sequences * batch->length; i++)
        weights_normalise_back(norm, journey->network, batch->residual + i * width,
                               journey->gradient + i * width);
    return true;
}

static bool see_among_all(void *context, const Gradients *gradients, GError **error)
{
    const Journey *journey = context;
    Gradients placed = *gradients;
    placed.first_token = journey->first_token;
    return !journey->observer->see ||
           journey->observer->see(journey->observer->context, &placed, error);
}

static bool see_experts(void *context, const ExpertGradients *gradients, GError **error)
{
    const GradientObserver *observer = ((const Journey *)context)->observer;
    return !observer->see_experts || observer->see_experts(observer->context, gradients, error);
}

static bool cross_block(Journey *journey, const void *context G_GNUC_UNUSED, GError **error)
{
    GradientObserver relay = {.see = see_among_all, .context = journey, .see_experts = see_experts};
    const Network *network = journey->network;
    const Carried *gradients = tape_carried_gradients(journey->tape);
    TokenBatch *batch = journey->batch;
    size_t index = journey->block.index, first = journey->first_token / batch->length;
    return carried_read(journey->finished, network, index, first, batch->sequences, &batch->carried,
                        error) &&
           carried_read(journey->gradients, network, index, first, batch->sequences, gradients,
                        error) &&
           block_retrace(&journey->block, batch, journey->tape, journey->runtime, error) &&
           block_backward(&journey->block, batch, journey->tape, journey->gradient, &relay,
                          journey->runtime, error) &&
           carried_write(journey->gradients, network, index, first, batch->sequences, gradients,
                         error);
}

static bool cross_block_inputs(const Journey *journey, GError **error)
{
    const GradientObserver *observer = journey->observer;
    float *embedded = journey->batch->residual;
    g_auto(BlockInputs) inputs = {0};
    if (!block_inputs_start(&inputs, journey->network, journey->batch->length, journey->runtime,
                            error))
        return false;
    for (size_t i = 0; inputs.columns && i < journey->count; i++)
        if (!activations_read(journey->checkpoints, i, 1, embedded, error) ||
            !activations_read(journey->gradients, i, 1, journey->gradient, error) ||
            !block_inputs_backward(&inputs, journey->gradients, i, embedded, journey->gradient,
                                   journey->runtime, error) ||
            !activations_write(journey->gradients, i, 1, journey->gradient, error) ||
            (observer->see_input_embedding &&
             !observer->see_input_embedding(observer->context, i, inputs.rows, error)))
            return false;
    return true;
}

static bool cross_embedding_scale(Journey *journey, const void *context G_GNUC_UNUSED,
                                  GError **error G_GNUC_UNUSED)
{
    const TokenBatch *batch = journey->batch;
    row_kernels()->scale(journey->gradient,
                         batch->sequences * batch->length * journey->network->width,
                         journey->network->embedding_scale);
    return true;
}

static bool go_back(Journey *journey, GError **error)
{
    const Network *network = journey->network;
    const GradientObserver *observer = journey->observer;
    size_t blocks = network->block_count;
    uint64_t work = (BACKWARD_PASSES - 1) * network->block_weights - output_work(network);
    g_auto(Weights) norm = {0};
    if (!weights_read(&norm, network->output_norm, 0, 0, journey->runtime, error) ||
        !step_back(journey, blocks, cross_norm, &norm, 0, error))
        return false;
    for (size_t i = blocks; i-- > 0;)
        if ((i + 1 < blocks && !block_read(&journey->block, network, i, journey->runtime, error)) ||
            !step_back(journey, i, cross_block, NULL, portion(work, i, i + 1, blocks), error) ||
            (observer->block_done &&
             !observer->block_done(observer->context, &journey->block, error)))
            return false;
    return !observer->see_embedding ||
           (cross_block_inputs(journey, error) &&
            step_back(journey, 0, cross_embedding_scale, NULL, 0, error) &&
            observer->see_embedding(observer->context, journey->gradients, error));
}

bool backward_run(const Network *network, const Sequences *sequences,
                  const GradientObserver *observer, const Runtime *runtime, GError **error)
{
    g_auto(Journey) journey = {network, observer, runtime, .count = sequences->count};
    return go_forward(&journey, sequences, error) && go_back(&journey, error);
}
