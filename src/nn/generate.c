#include "nn/generate.h"

#include "nn/block_inputs.h"
#include "nn/forward.h"
#include "nn/kernels/row_kernels.h"

#include <math.h>
#include <string.h>

/* Against a forward pass: the weights come from memory for a few rows at a time. */
#define DECODING_SLOWNESS 2.0

typedef struct {
    const Network *network;
    const Runtime *runtime;
    Block *blocks;
    Weights positions, norm, output;
    TokenBatch *batch;
    BlockInputs inputs;
    float **caches; /* each block's; NULL for one that borrows another's */
    float *logits;

    uint32_t *tokens; /* of the sequences being written */
    GRand **chances;  /* one for each of them */
} Writer;

Forecast generate_forecast(const Network *network, size_t count, size_t length, size_t together)
{
    uint64_t weights = generate_step_work(network);
    uint64_t cached = 0;
    for (size_t i = 0; i < network->block_count; i++)
        cached += block_cache_floats(&network->blocks[i].shape, length);
    return (Forecast){
        .operations = DECODING_SLOWNESS * 2 * (double)(count * length) * (double)weights,
        .memory = sizeof(float) * (weights + MIN(together, count) * (cached + network->vocabulary)),
    };
}

static void writer_clear(Writer *writer)
{
    for (size_t i = 0; i < writer->network->block_count; i++) {
        block_clear(&writer->blocks[i]);
        g_free(writer->caches[i]);
    }
    block_inputs_clear(&writer->inputs);
    g_free(writer->blocks);
    weights_clear(&writer->positions);
    weights_clear(&writer->norm);
    weights_clear(&writer->output);
    batch_free(writer->batch);
    g_free(writer->caches);
    g_free(writer->logits);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Writer, writer_clear)

static bool writer_load(Writer *writer, size_t together, size_t length, GError **error)
{
    const Network *network = writer->network;
    const Runtime *runtime = writer->runtime;
    if (!(writer->batch = batch_new(network, together, 1, length, error)) ||
        !block_inputs_start(&writer->inputs, network, together, runtime, error) ||
        !(writer->logits = runtime_floats(together * network->vocabulary, error)))
        return false;
    for (size_t i = 0; i < network->block_count; i++) {
        size_t cached = together * block_cache_floats(&network->blocks[i].shape, length);
        if (!block_read(&writer->blocks[i], network, i, runtime, error) ||
            (cached && !(writer->caches[i] = runtime_floats(cached, error))))
            return false;
    }
    return weights_read(&writer->positions, network->positions, 0, length, runtime, error) &&
           weights_read(&writer->norm, network->output_norm, 0, 0, runtime, error) &&
           weights_read(&writer->output, network->output, 0, 0, runtime, error);
}

static bool embed(void *context, size_t sequence, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Writer *writer = context;
    const Network *network = writer->network;
    const TokenBatch *batch = writer->batch;
    size_t width = network->width;
    float *row = batch->normed + sequence * width, *residual = batch->residual + sequence * width;
    if (!view_read(network->embedding.weight->view,
                   writer->tokens[sequence * batch->longest + batch->position], 1, row, error))
        return false;
    forward_embed_token(network, row, &writer->positions, batch->position, residual);
    return true;
}

static bool sample(void *context, size_t sequence, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Writer *writer = context;
    size_t vocabulary = writer->network->vocabulary, token = 0;
    float *shares = writer->logits + sequence * vocabulary;
    row_kernels()->softmax(shares, vocabulary, 1, 0);
    double left = g_rand_double(writer->chances[sequence]);
    while (token + 1 < vocabulary && (left -= shares[token]) >= 0)
        token++;
    writer->tokens[sequence * writer->batch->longest + writer->batch->position + 1] =
        (uint32_t)token;
    if (isnan(left))
        status_set(error, STATUS_DAMAGED,
                   "%s: its logits are not finite, so a weight is corrupt or its activations "
                   "overflow; look for NaN with plan --measure",
                   writer->network->export->model->path);
    return !isnan(left);
}

static bool step(Writer *writer, bool samples, GError **error)
{
    const Network *network = writer->network;
    const Runtime *runtime = writer->runtime;
    TokenBatch *batch = writer->batch;
    if (!runtime_spread(runtime, batch->sequences, embed, writer, error) ||
        !block_inputs_find(&writer->inputs, writer->tokens + batch->position, batch->longest,
                           batch->residual, batch->sequences, runtime, error))
        return false;
    for (size_t i = 0; i < network->block_count; i++) {
        const BlockShape *shape = &network->blocks[i].shape;
        batch->cache = writer->caches[shape->borrows ? shape->lender : i];
        block_inputs_take(&writer->inputs, i, batch->sequences, batch->carried.inputs);
        if (!block_apply(&writer->blocks[i], batch, NULL, TAP_NONE, runtime, error))
            return false;
    }
    runtime->progress->done += batch->sequences * generate_step_work(network);
    return !samples || (weights_normalise_rows(&writer->norm, network, batch->residual,
                                               batch->sequences, batch->normed, runtime, error) &&
                        forward_logits(network, &writer->output, batch->normed, batch->sequences,
                                       writer->logits, runtime, error) &&
                        runtime_spread(runtime, batch->sequences, sample, writer, error));
}

bool generate(const Network *network, Sequences *sequences, size_t given, size_t together,
              const Runtime *runtime, GError **error)
{
    g_auto(Writer) writer = {network, runtime, .blocks = g_new0(Block, network->block_count),
                             .caches = g_new0(float *, network->block_count)};
    if (!writer_load(&writer, MIN(together, sequences->count), sequences->length, error))
        return false;
    TokenBatch *batch = writer.batch;
    for (size_t first = 0; first < sequences->count; first += batch->sequences) {
        batch->sequences = MIN(together, sequences->count - first);
        g_autoptr(GPtrArray) chances = g_ptr_array_new_with_free_func((GDestroyNotify)g_rand_free);
        for (size_t i = 0; i < batch->sequences; i++)
            g_ptr_array_add(chances, g_rand_new_with_seed((guint32)(first + i)));
        writer.chances = (GRand **)chances->pdata;
        writer.tokens = sequences->tokens + first * sequences->length;
        for (batch->position = 0; batch->position + 1 < sequences->length; batch->position++)
            if (!step(&writer, batch->position + 1 >= given, error))
                return false;
    }
    return true;
}
