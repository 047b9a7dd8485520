/* The columns of the state never meet, so it is kept as strips [key_dim, LANES]. A row of a strip
 * is loaded once for several tokens, whose outputs are independent sums. */
#include "nn/kernels/scan_kernels.h"

#include "nn/kernels/vectors.h"

enum { TOKENS_TOGETHER = 4 };

INLINE const float *row_at(ScanRows rows, size_t token)
{
    return rows.first + (ptrdiff_t)token * rows.stride;
}

/* Takes `count` tokens from `first` on through the strip of the columns from `at` on. */
INLINE void advance(const Scan *scan, size_t first, size_t count, size_t at, size_t some)
{
    const float *queries[TOKENS_TOGETHER], *keys[TOKENS_TOGETHER];
    Floats values[TOKENS_TOGETHER], decays[TOKENS_TOGETHER], outputs[TOKENS_TOGETHER];
    UNROLLED
    for (size_t t = 0; t < count; t++) {
        queries[t] = row_at(scan->queries, first + t);
        keys[t] = row_at(scan->keys, first + t);
        values[t] = load(row_at(scan->values, first + t) + at, some);
        decays[t] = splat(scan->decays[first + t]);
        outputs[t] = splat(0);
    }
    size_t key_dim = scan->key_dim;
    float *strip = scan->state + at * key_dim;
    for (size_t i = 0; i < key_dim; i++) {
        Floats row = load(strip + i * some, some);
        UNROLLED
        for (size_t t = 0; t < count; t++) {
            row = decays[t] * row + keys[t][i] * values[t];
            outputs[t] += queries[t][i] * row;
        }
        /* A state that decays for long would become subnormal, which is slow. */
        store(strip + i * some, some, pick(magnitude(row) < 1e-25F, splat(0), row));
    }
    UNROLLED
    for (size_t t = 0; t < count; t++)
        store(scan->outputs + (ptrdiff_t)(first + t) * scan->output_stride + at, some, outputs[t]);
}

static void run(const Scan *scan)
{
    size_t token = 0;
    for (; token + TOKENS_TOGETHER <= scan->tokens; token += TOKENS_TOGETHER)
        EACH_VECTOR(scan->value_dim, advance(scan, token, TOKENS_TOGETHER, at, some));
    for (; token < scan->tokens; token++)
        EACH_VECTOR(scan->value_dim, advance(scan, token, 1, at, some));
}

const ScanKernels PER_ISA(scan_kernels) = {run};
