#include "nn/forward.h"

#include "base/integers.h"

bool model_run_load(ModelRun *run, size_t first, size_t position, GError **error)
{
    size_t count = MIN(run->pass->capacity, run->state->count - first);
    return pass_load(run->pass, &run->block, run->state, first, count, position, error);
}

bool forward_block(ModelRun *run, const InputObserver *observer, GError **error)
{
    Pass *pass = run->pass;
    const Graph *graph = run->block.graph;
    for (size_t first = 0; first < run->state->count; first += pass->capacity) {
        if (!model_run_load(run, first, 0, error) ||
            !pass_run(pass, graph->node_count, observer, error) ||
            !pass_store(pass, run->state, error))
            return false;
        pass->runtime->progress->done +=
            portion(graph->weight_count, first, first + pass->sequences, run->state->count);
    }
    return true;
}

bool forward_observe(ModelRun *run, const InputObserver *observer, GError **error)
{
    const Graph *graph = run->block.graph;
    const LinearGroup *last = &graph->groups[graph->group_count - 1];
    for (size_t first = 0; first < run->state->count; first += run->pass->capacity) {
        if (!model_run_load(run, first, 0, error) ||
            !pass_run(run->pass, last->position, observer, error))
            return false;
        GroupInputs inputs = pass_inputs(run->pass, last);
        if (!observer->see(observer->context, &inputs, error))
            return false;
    }
    return true;
}

bool forward_finish(ModelRun *run, GError **error)
{
    return block_read(&run->block, &run->state->network->final_norm, run->pass->runtime, error) &&
           forward_block(run, NULL, error);
}

bool model_run_start(ModelRun *run, const Network *network, const Sequences *sequences,
                     const View *embedding, PassKind kind, const Runtime *runtime, GError **error)
{
    for (size_t i = 0; i < sequences->count * sequences->length; i++)
        if (sequences->tokens[i] >= network->n_vocab)
            return status_fail(error,
                               "%s: the text has token %u, and the embedding has only %zu rows; "
                               "check that the tokenizer is this model's",
                               network->export->model->path, sequences->tokens[i],
                               network->n_vocab);
    /* The embedding takes one sequence at a time, since per-layer embeddings make wide rows. */
    run->pass = pass_new(network, PASS_FORWARD, 1, sequences->length, runtime, error);
    run->state = run->pass ? hidden_state_new(network, sequences, runtime, error) : NULL;
    if (!run->state || !block_read(&run->block, &network->embedding, runtime, error))
        return false;
    if (embedding)
        block_weights(&run->block, network->token_embedding)->view = embedding;
    if (!forward_block(run, NULL, error))
        return false;
    block_clear(&run->block);
    pass_free(run->pass);
    run->pass = pass_new(network, kind, MIN(runtime->batch, sequences->count), sequences->length,
                         runtime, error);
    return run->pass != NULL;
}

void model_run_clear(ModelRun *run)
{
    hidden_state_free(run->state);
    pass_free(run->pass);
    block_clear(&run->block);
    *run = (ModelRun){0};
}

Activations *forward_run(const Network *network, const Sequences *sequences, const Runtime *runtime,
                         GError **error)
{
    g_auto(ModelRun) run = {0};
    if (!model_run_start(&run, network, sequences, NULL, PASS_FORWARD, runtime, error))
        return NULL;
    for (size_t i = 0; i < network->block_count; i++)
        if (!block_read(&run.block, &network->blocks[i], runtime, error) ||
            !forward_block(&run, NULL, error))
            return NULL;
    if (!forward_finish(&run, error))
        return NULL;
    return g_steal_pointer(&run.state->slots[network->final_norm.output->slot]);
}
