#include "nn/pooling.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"

#include <math.h>
#include <string.h>

/* The tokens whose mean is the pooled vector. */
typedef struct {
    size_t first, count;
} PooledTokens;

static PooledTokens pooled_tokens(const Network *network, size_t length)
{
    if (network->pooling == POOLING_MEAN)
        return (PooledTokens){0, length};
    return (PooledTokens){network->pooling == POOLING_LAST ? length - 1 : 0, 1};
}

void pooling_apply(const Network *network, const float *hidden, size_t length, float *pooled)
{
    size_t n_embd = network->n_embd;
    PooledTokens tokens = pooled_tokens(network, length);
    memset(pooled, 0, n_embd * sizeof *pooled);
    for (size_t i = tokens.first; i < tokens.first + tokens.count; i++)
        row_kernels()->add(pooled, hidden + i * n_embd, 1 / (float)tokens.count, n_embd);
}

static bool find_gradient(const void *context G_GNUC_UNUSED, const Network *network,
                          const Activations *hidden, Activations *gradients, uint64_t work,
                          const Runtime *runtime, GError **error)
{
    const RowKernels *kernels = row_kernels();
    size_t n_embd = network->n_embd, length = hidden->length;
    PooledTokens tokens = pooled_tokens(network, length);
    g_autofree float *sequence = runtime_floats((length + 2) * n_embd, error);
    if (!sequence)
        return false;
    float *e = sequence + length * n_embd, *u = e + n_embd;
    g_autoptr(GRand) random = g_rand_new_with_seed(0);

    for (size_t index = 0; index < hidden->count; index++) {
        if (!activations_read(hidden, index, 1, sequence, error))
            return false;
        pooling_apply(network, sequence, length, e);
        float square = kernels->dot(e, e, n_embd);
        if (!isnormal(square)) {
            status_set(error, STATUS_CORRUPT,
                       "%s: its embeddings are zero or not finite, so it cannot be calibrated; "
                       "check that the model is sound",
                       network->export->model->path);
            return false;
        }
        for (size_t i = 0; i < n_embd; i++)
            u[i] = g_rand_boolean(random) ? 1 : -1;
        kernels->add(u, e, -kernels->dot(u, e, n_embd) / square, n_embd);

        memset(sequence, 0, length * n_embd * sizeof *sequence);
        for (size_t i = tokens.first; i < tokens.first + tokens.count; i++)
            kernels->add(sequence + i * n_embd, u, 1 / (sqrtf(square) * (float)tokens.count),
                         n_embd);
        if (!activations_write(gradients, index, 1, sequence, error))
            return false;
        runtime->progress->done += portion(work, index, index + 1, hidden->count);
    }
    return true;
}

Loss pooled_loss(void)
{
    return (Loss){.gradient = find_gradient};
}
