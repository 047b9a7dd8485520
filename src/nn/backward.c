#include "nn/backward.h"

#include "base/integers.h"
#include "nn/logits.h"

/* The sampled loss multiplies by the output layer to draw labels, to score them, and going back. */
enum { OUTPUT_PRODUCTS = 3 };

/* The loss's multiply-adds for each token. A pooled one's are slight. */
static double loss_cost(const Network *network)
{
    return network->pooling ? 0 : OUTPUT_PRODUCTS * (double)(network->n_vocab * network->n_embd);
}

Forecast backward_forecast(const Network *network, size_t count, size_t length,
                           const Runtime *runtime)
{
    size_t width = network_residual_width(network);
    uint64_t sequence_bytes = length * width * sizeof(float);
    size_t checkpoints = count * (network->block_count + 1);
    size_t resident = activations_resident(checkpoints, length, width, runtime);
    uint64_t kept_values =
        pass_token_bytes(network, PASS_BACKWARD) - pass_token_bytes(network, PASS_FORWARD);
    uint64_t logits = (length + LOGITS_SLAB) * network->n_embd + 2 * length * LOGITS_SLAB;

    Forecast forecast = forecast_forward(network, count, length, runtime);
    forecast.operations =
        BACKWARD_PASSES * forecast.operations + 2.0 * (double)(count * length) * loss_cost(network);
    forecast.memory += resident * sequence_bytes +
                       hidden_state_resident_bytes(network, count, length, runtime) +
                       MIN(runtime->batch, count) * length * kept_values + logits * sizeof(float);
    forecast.disk = 2 * forecast.disk + (checkpoints - resident) * sequence_bytes;
    return forecast;
}

/* Takes the gradients of all sequences back through a graph, and adds `work` to the progress. */
static bool backward_graph(ModelRun *run, const Graph *graph, HiddenState *gradients,
                           const GradientObserver *observer, uint64_t work, GError **error)
{
    Pass *pass = run->pass;
    size_t count = run->state->count;
    if (!block_read(&run->block, graph, pass->runtime, error))
        return false;
    for (size_t first = 0; first < count; first += pass->capacity) {
        if (!model_run_load(run, first, 0, error) ||
            !pass_backward(pass, gradients, observer, error))
            return false;
        pass->runtime->progress->done += portion(work, first, first + pass->sequences, count);
    }
    return true;
}

/* Takes the model from the residual before the final norm through its multi-token head, and back
 * through the head. */
static bool backward_head(ModelRun *run, const Sequences *sequences, Loss loss,
                          const GradientObserver *observer, GError **error)
{
    const Network *network = run->state->network;
    const Runtime *runtime = run->pass->runtime;
    const Graph *head = &network->blocks[network->block_count];
    size_t count = sequences->count;
    Activations *residual = run->state->slots[head->residual_slot];
    /* What enters the head's block, then what enters its norm. */
    g_autoptr(Activations) saved =
        activations_new(2 * count, sequences->length, residual->width, runtime, error);
    const Graph *graphs[] = {head, &network->head_norm};
    if (!saved || !forward_finish(run, error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(graphs); i++)
        if (!activations_copy(residual, 0, saved, i * count, count, error) ||
            !block_read(&run->block, graphs[i], runtime, error) || !forward_block(run, NULL, error))
            return false;

    g_autoptr(HiddenState) gradients = hidden_state_new(network, sequences, runtime, error);
    if (!gradients || !loss.of_head(loss.context, network, hidden_state_output(run->state),
                                    hidden_state_output(gradients), 0, runtime, error))
        return false;
    for (size_t i = G_N_ELEMENTS(graphs); i-- > 0;)
        if (!activations_copy(saved, i * count, residual, 0, count, error) ||
            !backward_graph(run, graphs[i], gradients, observer,
                            (BACKWARD_PASSES - 1) * graphs[i]->weight_count, error))
            return false;
    return !observer->block_done || observer->block_done(observer->context, &run->block, error);
}

bool backward_run(const Network *network, const Sequences *sequences, Loss loss,
                  const GradientObserver *observer, const Runtime *runtime, GError **error)
{
    size_t blocks = network->block_count, count = sequences->count;
    g_auto(ModelRun) run = {0};
    if (!model_run_start(&run, network, sequences, NULL, PASS_BACKWARD, runtime, error))
        return false;
    /* Every sequence's residual before the first block, then the second, and last the final norm.
     */
    g_autoptr(Activations) saved = activations_new(count * (blocks + 1), sequences->length,
                                                   network_residual_width(network), runtime, error);
    Activations *residual = hidden_state_residual(run.state);
    if (!saved)
        return false;
    for (size_t i = 0; i < blocks; i++)
        if (!activations_copy(residual, 0, saved, i * count, count, error) ||
            !block_read(&run.block, &network->blocks[i], runtime, error) ||
            !forward_block(&run, NULL, error))
            return false;
    if (!activations_copy(residual, 0, saved, blocks * count, count, error) ||
        !forward_finish(&run, error))
        return false;

    /* The loss and the blocks share the rest of the progress as they share the work. */
    uint64_t work = (BACKWARD_PASSES - 1) * network->block_weights;
    double output = loss_cost(network);
    uint64_t loss_work = (uint64_t)((double)work * output / ((double)work + output));
    g_autoptr(HiddenState) gradients = hidden_state_new(network, sequences, runtime, error);
    if (!gradients ||
        !loss.gradient(loss.context, network, hidden_state_output(run.state),
                       hidden_state_output(gradients), loss_work, runtime, error) ||
        !activations_copy(saved, blocks * count, residual, 0, count, error) ||
        !backward_graph(&run, &network->final_norm, gradients, NULL, 0, error))
        return false;

    for (size_t i = blocks; i-- > 0;)
        if (!activations_copy(saved, i * count, residual, 0, count, error) ||
            !backward_graph(&run, &network->blocks[i], gradients, observer,
                            portion(work - loss_work, i, i + 1, blocks), error) ||
            (observer->block_done && !observer->block_done(observer->context, &run.block, error)))
            return false;
    if (observer->see_lookup) {
        /* As it does going forward, the embedding takes one sequence at a time. */
        pass_free(run.pass);
        run.pass = pass_new(network, PASS_BACKWARD, 1, sequences->length, runtime, error);
        if (!run.pass || !backward_graph(&run, &network->embedding, gradients, observer, 0, error))
            return false;
    }
    if (!network->has_head || !loss.of_head)
        return true;
    g_clear_pointer(&gradients, hidden_state_free);
    return activations_copy(saved, blocks * count, residual, 0, count, error) &&
           backward_head(&run, sequences, loss, observer, error);
}
