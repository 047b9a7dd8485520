#include "nn/forward.h"

#include "base/integers.h"
#include "nn/block_inputs.h"
#include "nn/kernels/row_kernels.h"

#include <string.h>

/* The embedding's rows for the tokens that occur. */
typedef struct {
    const View *view;
    uint32_t *places; /* by token: 1 + its row in `rows`, or 0 */
    float *rows;
} Gathered;

enum { GATHER_TOKENS = 256 };

static bool gather_rows(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Gathered *gathered = context;
    const View *view = gathered->view;
    size_t end = MIN(view->rows, (task + 1) * GATHER_TOKENS);
    for (size_t token = task * GATHER_TOKENS; token < end; token++) {
        size_t first = token;
        while (token < end && gathered->places[token])
            token++;
        if (token > first &&
            !view_read(view, first, token - first,
                       gathered->rows + (gathered->places[first] - 1) * view->columns, error))
            return false;
    }
    return true;
}

static bool gather(Gathered *gathered, const Network *network, const Sequences *sequences,
                   const Runtime *runtime, GError **error)
{
    for (size_t i = 0; i < sequences->count * sequences->length; i++) {
        if (sequences->tokens[i] >= network->vocabulary)
            return status_fail(error,
                               "%s: the text has token %u, and the embedding has only %zu rows; "
                               "check that the tokenizer is this model's",
                               network->export->model->path, sequences->tokens[i],
                               network->vocabulary);
        gathered->places[sequences->tokens[i]] = 1;
    }
    uint32_t count = 0;
    for (size_t token = 0; token < network->vocabulary; token++)
        if (gathered->places[token])
            gathered->places[token] = ++count;
    return (gathered->rows = runtime_floats(count * network->width, error)) &&
           runtime_spread(runtime, (network->vocabulary + GATHER_TOKENS - 1) / GATHER_TOKENS,
                          gather_rows, gathered, error);
}

void forward_embed_token(const Network *network, const float *row, const Weights *positions,
                         size_t position, float *residual)
{
    size_t width = network->width;
    if (positions->values)
        memcpy(residual, positions->values + position * width, width * sizeof *residual);
    else
        memset(residual, 0, width * sizeof *residual);
    row_kernels()->add(residual, row, network->embedding_scale, width);
}

static bool fill(Activations *streams, const Network *network, const Sequences *sequences,
                 const Gathered *gathered, const Runtime *runtime, GError **error)
{
    size_t length = sequences->length, width = network->width;
    g_auto(Weights) positions = {0};
    g_autofree float *rows = runtime_floats(length * width, error);
    g_auto(BlockInputs) inputs = {0};
    if (!rows || !weights_read(&positions, network->positions, 0, length, runtime, error) ||
        !block_inputs_start(&inputs, network, length, runtime, error))
        return false;
    for (size_t sequence = 0; sequence < sequences->count; sequence++) {
        for (size_t i = 0; i < length; i++) {
            size_t place = gathered->places[sequences->tokens[sequence * length + i]] - 1;
            forward_embed_token(network, gathered->rows + place * width, &positions, i,
                                rows + i * width);
        }
        if (!activations_write(streams, sequence, 1, rows, error) ||
            !block_inputs_find(&inputs, sequences->tokens + sequence * length, 1, rows, length,
                               runtime, error) ||
            !block_inputs_store(&inputs, streams, sequence, error))
            return false;
    }
    return true;
}

Activations *forward_embed(const Network *network, const Sequences *sequences,
                           const Runtime *runtime, GError **error)
{
    if (!network_check_length(network, sequences->length, error))
        return NULL;
    g_autoptr(Activations) streams =
        activations_new(sequences->count, sequences->length, network->width, runtime, error);
    g_autofree uint32_t *places = g_new0(uint32_t, network->vocabulary);
    Gathered gathered = {network->embedding.weight->view, places, NULL};
    bool done = streams && carried_start(streams, network, runtime, error) &&
                gather(&gathered, network, sequences, runtime, error) &&
                fill(streams, network, sequences, &gathered, runtime, error);
    g_free(gathered.rows);
    return done ? g_steal_pointer(&streams) : NULL;
}

TokenBatch *forward_batch(const Network *network, const Activations *streams,
                          const Runtime *runtime, GError **error)
{
    return batch_new(network, MIN(runtime->batch, streams->count), streams->length, streams->length,
                     error);
}

bool forward_block(const Block *block, Activations *streams, TokenBatch *batch,
                   const Observer *observer, Tap last, const Runtime *runtime, GError **error)
{
    uint64_t weights = block->network->blocks[block->index].weight_count;
    for (size_t first = 0; first < streams->count; first += batch->sequences) {
        batch->sequences = MIN(runtime->batch, streams->count - first);
        if (!batch_read(batch, streams, block->index, first, error) ||
            !block_apply(block, batch, observer, last, runtime, error))
            return false;
        if (last != TAP_NONE)
            continue;
        if (!batch_write(batch, streams, block->index, first, error))
            return false;
        runtime->progress->done +=
            portion(weights, first, first + batch->sequences, streams->count);
    }
    return true;
}

bool forward_finish(Activations *streams, TokenBatch *batch, const Observer *observer,
                    const Runtime *runtime, GError **error)
{
    const Network *network = batch->network;
    g_auto(Weights) norm = {0};
    if (!weights_read(&norm, network->output_norm, 0, 0, runtime, error))
        return false;
    for (size_t first = 0; first < streams->count; first += batch->sequences) {
        batch->sequences = MIN(runtime->batch, streams->count - first);
        if (!activations_read(streams, first, batch->sequences, batch->residual, error))
            return false;
        Inputs inputs = {NULL, TAP_OUTPUT, batch->normed, batch->sequences * batch->length,
                         network->width};
        if (!weights_normalise_rows(&norm, network, batch->residual, inputs.tokens, batch->normed,
                                    runtime, error) ||
            (observer && observer->see && !observer->see(observer->context, &inputs, error)) ||
            !activations_write(streams, first, batch->sequences, batch->normed, error))
            return false;
    }
    return true;
}

Activations *forward_run(const Network *network, const Sequences *sequences,
                         const Observer *observer, const Runtime *runtime, GError **error)
{
    g_autoptr(Activations) streams = forward_embed(network, sequences, runtime, error);
    g_autoptr(TokenBatch) batch = streams ? forward_batch(network, streams, runtime, error) : NULL;
    if (!batch)
        return NULL;
    g_auto(Block) block = {0};
    for (size_t i = 0; i < network->block_count; i++)
        if (!block_read(&block, network, i, runtime, error) ||
            !forward_block(&block, streams, batch, observer, TAP_NONE, runtime, error))
            return NULL;
    carried_drop(streams);
    return forward_finish(streams, batch, observer, runtime, error) ? g_steal_pointer(&streams)
                                                                    : NULL;
}

typedef struct {
    float *values;
    size_t columns;
    const Network *network;
} Logits;

static void finish_logits(const void *context, size_t row)
{
    const Logits *logits = context;
    const Network *network = logits->network;
    float *values = logits->values + row * logits->columns;
    row_kernels()->scale(values, logits->columns, network->logit_scale);
    if (network->logit_cap > 0)
        row_kernels()->cap(values, logits->columns, network->logit_cap);
}

bool forward_logits(const Network *network, const Weights *slab, const float *hidden, size_t count,
                    float *logits, const Runtime *runtime, GError **error)
{
    Logits raw = {logits, slab->rows, network};
    return weights_multiply(slab, hidden, count, logits, slab->rows, runtime, error) &&
           (!forward_bends_logits(network) ||
            runtime_each_row(runtime, count, finish_logits, &raw, error));
}
