#include "nn/logits.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"

typedef struct {
    const Network *network;
    float *values;
    size_t columns;
} RawLogits;

static void scale_and_cap(const void *context, size_t row)
{
    const RawLogits *raw = context;
    float *values = raw->values + row * raw->columns;
    row_kernels()->scale(values, raw->columns, raw->network->logit_scale);
    if (raw->network->logit_cap > 0)
        row_kernels()->cap(values, raw->columns, raw->network->logit_cap);
}

bool logits_compute(const Network *network, const Weights *rows, const float *hidden, size_t count,
                    float *logits, const Runtime *runtime, GError **error)
{
    RawLogits raw = {network, logits, rows->rows};
    return weights_multiply(rows, hidden, count, logits, runtime, error) &&
           (logits_are_linear(network) ||
            runtime_each_row(runtime, count, scale_and_cap, &raw, error));
}

bool logits_visit(const LogitsModel *models, size_t model_count, size_t first_position,
                  size_t positions, LogitsVisitor *visit, void *context, uint64_t work,
                  const Runtime *runtime, GError **error)
{
    size_t n_embd = models->network->n_embd, n_vocab = models->network->n_vocab;
    size_t count = models->hidden->count, length = models->hidden->length;
    size_t model_floats = length * n_embd + positions * LOGITS_SLAB;
    g_autofree float *memory = runtime_floats(model_count * model_floats, error);
    Weights weights[MAX_LOGITS_MODELS] = {0};
    size_t steps = divide_up(n_vocab, LOGITS_SLAB) * count;

    bool ok = memory != NULL;
    for (size_t step = 0; ok && step < steps; step++) {
        LogitsSlab slab = {.sequence = step % count,
                           .first_token = step % count * length + first_position,
                           .tokens = positions,
                           .first_row = step / count * LOGITS_SLAB};
        slab.rows = MIN(LOGITS_SLAB, n_vocab - slab.first_row);
        for (size_t i = 0; ok && i < model_count; i++) {
            const Network *network = models[i].network;
            float *hidden = memory + i * model_floats;
            slab.models[i].weights = &weights[i];
            slab.models[i].hidden = hidden + first_position * n_embd;
            slab.models[i].logits = hidden + length * n_embd;
            ok = (slab.sequence > 0 ||
                  weights_read_rows(&weights[i], network->output, slab.first_row, slab.rows,
                                    runtime, error)) &&
                 activations_read(models[i].hidden, slab.sequence, 1, hidden, error) &&
                 logits_compute(network, &weights[i], slab.models[i].hidden, positions,
                                slab.models[i].logits, runtime, error);
        }
        ok = ok && visit(context, &slab, error);
        runtime->progress->done += portion(work, step, step + 1, steps);
    }
    for (size_t i = 0; i < model_count; i++)
        weights_clear(&weights[i]);
    return ok;
}
