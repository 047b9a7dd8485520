#include "nn/generate.h"

#include "nn/logits.h"
#include "nn/ops/op.h"
#include "nn/pass.h"

/* Against a forward pass: the weights come from memory for a few rows at a time. */
#define DECODING_SLOWNESS 2.0

Forecast generate_forecast(const Network *network, size_t count, size_t length, size_t together)
{
    uint64_t weights = generate_step_work(network), cached = 0;
    for (const Graph *graph = network->blocks; graph < network->blocks + network->block_count;
         graph++)
        for (size_t i = 0; i < graph->node_count; i++)
            if (!graph->nodes[i]->cache.owner)
                cached += cache_floats(&graph->nodes[i]->cache, length);
    return (Forecast){
        .operations = DECODING_SLOWNESS * 2 * (double)(count * length) * (double)weights,
        .memory = sizeof(float) * (weights + MIN(together, count) * (cached + network->n_vocab)),
    };
}

/* The whole model in memory, and one token of each of a batch of sequences. */
typedef struct {
    const Network *network;
    Block *blocks; /* the embedding, the blocks, and the final norm */
    Weights output;
    Pass *pass;
    Sequences *latest; /* of one token each */
    HiddenState *state;
    float *logits;
    GRand **randoms; /* one for each sequence */
} Generator;

static void generator_clear(Generator *generator)
{
    for (size_t i = 0; i < generator->network->block_count + 2; i++)
        block_clear(&generator->blocks[i]);
    for (size_t i = 0; i < generator->latest->count; i++)
        g_rand_free(generator->randoms[i]);
    g_free((void *)generator->randoms);
    g_free(generator->blocks);
    weights_clear(&generator->output);
    pass_free(generator->pass);
    hidden_state_free(generator->state);
    sequences_free(generator->latest);
    g_free(generator->logits);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Generator, generator_clear)

static bool generator_load(Generator *generator, size_t length, const Runtime *runtime,
                           GError **error)
{
    const Network *network = generator->network;
    size_t together = generator->latest->count, blocks = network->block_count;
    for (size_t i = 0; i < together; i++)
        generator->randoms[i] = g_rand_new_with_seed(0);
    Runtime resident = *runtime;
    resident.memory = UINT64_MAX;
    generator->pass = pass_new(network, PASS_FORWARD, together, 1, runtime, error);
    if (!generator->pass || !pass_keep_caches(generator->pass, length, error))
        return false;
    generator->state = hidden_state_new(network, generator->latest, &resident, error);
    if (generator->state)
        generator->logits = runtime_floats(together * network->n_vocab, error);
    if (!generator->logits)
        return false;
    for (size_t i = 0; i < blocks; i++)
        if (!block_read(&generator->blocks[i + 1], &network->blocks[i], runtime, error))
            return false;
    return block_read(&generator->blocks[0], &network->embedding, runtime, error) &&
           block_read(&generator->blocks[blocks + 1], &network->final_norm, runtime, error) &&
           weights_read(&generator->output, network->output, runtime, error);
}

/* Replaces a sequence's latest token with one that is drawn from its logits. */
static bool sample(void *context, size_t sequence, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Generator *generator = context;
    size_t n_vocab = generator->network->n_vocab, token = 0;
    float *p = generator->logits + sequence * n_vocab;
    row_kernels()->softmax(p, n_vocab, 1, 0);
    double left = g_rand_double(generator->randoms[sequence]) - p[0];
    while (token + 1 < n_vocab && left >= 0)
        left -= p[++token];
    generator->latest->tokens[sequence] = (uint32_t)token;
    if (isnan(left))
        status_set(error, STATUS_CORRUPT,
                   "%s: its logits are not finite, so a weight is corrupt or its activations "
                   "overflow; look for NaN with plan --measure",
                   generator->network->export->model->path);
    return !isnan(left);
}

/* Takes the token at `position` of `count` sequences through the model, and may draw the next. */
static bool decode(Generator *generator, uint32_t *tokens, size_t count, size_t position,
                   bool samples, GError **error)
{
    const Network *network = generator->network;
    Pass *pass = generator->pass;
    for (size_t i = 0; i < count; i++)
        generator->latest->tokens[i] = tokens[i * pass->max_length + position];
    pass->n_past = position;
    for (size_t i = 0; i < network->block_count + 2; i++) {
        const Block *block = &generator->blocks[i];
        if (!pass_load(pass, block, generator->state, 0, count, 0, error) ||
            !pass_run(pass, block->graph->node_count, NULL, error) ||
            !pass_store(pass, generator->state, error))
            return false;
    }
    pass->runtime->progress->done += count * generate_step_work(network);
    if (!samples)
        return true;
    if (!logits_compute(network, &generator->output, pass_values(pass, network->final_norm.output),
                        count, generator->logits, pass->runtime, error) ||
        !runtime_spread(pass->runtime, count, sample, generator, error))
        return false;
    for (size_t i = 0; i < count; i++)
        tokens[i * pass->max_length + position + 1] = generator->latest->tokens[i];
    return true;
}

bool generate(const Network *network, Sequences *sequences, size_t given, size_t together,
              const Runtime *runtime, GError **error)
{
    together = MIN(together, sequences->count);
    g_auto(Generator) generator = {network, g_new0(Block, network->block_count + 2),
                                   .latest = sequences_new(together, 1),
                                   .randoms = g_new(GRand *, together)};
    if (!generator_load(&generator, sequences->length, runtime, error))
        return false;
    for (size_t first = 0; first < sequences->count; first += together) {
        size_t count = MIN(together, sequences->count - first);
        for (size_t i = 0; i < count; i++)
            g_rand_set_seed(generator.randoms[i], (guint32)(first + i));
        for (size_t position = 0; position + 1 < sequences->length; position++)
            if (!decode(&generator, sequences->tokens + first * sequences->length, count, position,
                        position + 1 >= given, error))
                return false;
    }
    return true;
}
