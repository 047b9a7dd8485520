#include "nn/loss.h"

#include "nn/kernels/row_kernels.h"
#include "nn/pooling.h"

/* One sweep over the slabs of the vocabulary. */
typedef struct {
    const Network *network;
    const Runtime *runtime;
    const LogitsSlab *slab; /* the one at hand */
    SampledLabel *labels;

    /* To draw the labels. */
    GRand *random;
    double *uniforms; /* one for each of the slab's tokens */

    /* To find the gradients. */
    const SampledLoss *options;
    Activations *gradients;
    float *sequence; /* one sequence of those */
    float *slopes;   /* NULL where the logits are linear */
} LossSweep;

/* Reservoir sampling: a slab takes over the label with the probability of its share of the mass so
 * far, so that one sweep draws from the whole vocabulary. */
static void draw_label(const void *context, size_t row)
{
    const LossSweep *sweep = context;
    const LogitsSlab *slab = sweep->slab;
    SampledLabel *label = &sweep->labels[slab->first_token + row];
    float *p = slab->models[0].logits + row * slab->rows;
    double slab_log_sum = row_kernels()->softmax(p, slab->rows, 1, 0);
    label->log_sum = log_add_exp(slab_log_sum, slab->first_row ? label->log_sum : -INFINITY);
    double left = sweep->uniforms[row] * exp(label->log_sum - slab_log_sum);
    if (!(left < 1))
        return;
    for (size_t i = 0; i < slab->rows && left >= 0; left -= p[i++])
        if (p[i] > 0)
            label->token = (uint32_t)(slab->first_row + i);
}

static bool draw_labels(void *context, const LogitsSlab *slab, GError **error)
{
    LossSweep *sweep = context;
    sweep->slab = slab;
    for (size_t i = 0; i < slab->tokens; i++)
        sweep->uniforms[i] = g_rand_double(sweep->random);
    return runtime_each_row(sweep->runtime, slab->tokens, draw_label, sweep, error);
}

SampledLabel *sampled_labels(const Network *network, const Activations *hidden, size_t unscored,
                             uint64_t work, const Runtime *runtime, GError **error)
{
    size_t count = hidden->count * hidden->length;
    g_autofree SampledLabel *labels = g_new0(SampledLabel, count);
    g_autofree double *uniforms = g_new(double, hidden->length);
    g_autoptr(GRand) random = g_rand_new_with_seed(0);
    LossSweep sweep = {network, runtime, .labels = labels, .random = random, .uniforms = uniforms};
    if (!logits_visit(&(LogitsModel){network, hidden}, 1, unscored, hidden->length - unscored,
                      draw_labels, &sweep, work, runtime, error))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(labels[i].log_sum))
            continue;
        status_set(error, STATUS_CORRUPT,
                   "%s: its logits are not finite, so it cannot be calibrated; check that the "
                   "model is sound",
                   network->export->model->path);
        return NULL;
    }
    return g_steal_pointer(&labels);
}

/* Turns a token's logits into probabilities, having found the slopes of their scale and cap. */
static void find_probabilities(const void *context, size_t row)
{
    const LossSweep *sweep = context;
    const Network *network = sweep->network;
    size_t count = sweep->slab->rows;
    float *logits = sweep->slab->models[0].logits + row * count;
    if (sweep->slopes) {
        float *slopes = sweep->slopes + row * count;
        row_kernels()->cap_slopes(logits, count,
                                  network->logit_cap > 0 ? network->logit_cap : INFINITY, slopes);
        row_kernels()->scale(slopes, count, network->logit_scale);
    }
    row_kernels()->exponentiate(logits, count,
                                (float)sweep->labels[sweep->slab->first_token + row].log_sum);
}

/* d(hidden) += ((p - onehot(y)) * slopes) W, for the slab's rows W of the output layer. */
static bool add_gradients(void *context, const LogitsSlab *slab, GError **error)
{
    LossSweep *sweep = context;
    const SampledLoss *options = sweep->options;
    sweep->slab = slab;
    if (!runtime_each_row(sweep->runtime, slab->tokens, find_probabilities, sweep, error) ||
        (options->see_output && !options->see_output(options->context, slab, sweep->slopes, error)))
        return false;
    float *dy = slab->models[0].logits;
    for (size_t row = 0; row < slab->tokens; row++) {
        size_t label = sweep->labels[slab->first_token + row].token;
        if (label >= slab->first_row && label < slab->first_row + slab->rows)
            dy[row * slab->rows + label - slab->first_row] -= 1;
    }
    if (sweep->slopes)
        row_kernels()->multiply(dy, sweep->slopes, slab->tokens * slab->rows, dy);
    float *scored = sweep->sequence + options->unscored * sweep->network->n_embd;
    return activations_read(sweep->gradients, slab->sequence, 1, sweep->sequence, error) &&
           weights_multiply_back(slab->models[0].weights, dy, slab->tokens, scored, sweep->runtime,
                                 error) &&
           activations_write(sweep->gradients, slab->sequence, 1, sweep->sequence, error);
}

static bool find_gradient(const void *context, const Network *network, const Activations *hidden,
                          Activations *gradients, uint64_t work, const Runtime *runtime,
                          GError **error)
{
    const SampledLoss *options = context;
    size_t length = hidden->length;
    /* Drawing takes one of the three products. */
    g_autofree SampledLabel *labels =
        sampled_labels(network, hidden, options->unscored, work / 3, runtime, error);
    g_autofree float *memory =
        labels ? runtime_floats(length * (network->n_embd + LOGITS_SLAB), error) : NULL;
    if (!memory)
        return false;
    LossSweep sweep = {network,
                       runtime,
                       .labels = labels,
                       .options = options,
                       .gradients = gradients,
                       .sequence = memory,
                       .slopes =
                           logits_are_linear(network) ? NULL : memory + length * network->n_embd};
    return logits_visit(&(LogitsModel){network, hidden}, 1, options->unscored,
                        length - options->unscored, add_gradients, &sweep, work - work / 3, runtime,
                        error);
}

/* The output layer is shown only the model's own predictions. */
static bool find_head_gradient(const void *context, const Network *network,
                               const Activations *hidden, Activations *gradients, uint64_t work,
                               const Runtime *runtime, GError **error)
{
    SampledLoss options = {.unscored = ((const SampledLoss *)context)->unscored};
    return find_gradient(&options, network, hidden, gradients, work, runtime, error);
}

Loss sampled_loss(const SampledLoss *options)
{
    return (Loss){find_gradient, options, find_head_gradient};
}

Loss network_loss(const Network *network, const SampledLoss *options)
{
    return network->pooling ? pooled_loss() : sampled_loss(options);
}
