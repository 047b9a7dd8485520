#include "runtime/feed.h"

#include "runtime/kernels/row_kernels.h"
#include "runtime/mixture.h"

#include <string.h>

typedef struct {
    const Block *block;
    TokenBatch *batch;
} Feeding;

bool block_is_gated(const Block *block)
{
    const Weights *modules = block->modules;
    return modules[MODULE_GATE].rows + modules[MODULE_UP].rows > block->network->feed_width;
}

static void activate_row(const void *context, size_t row)
{
    const Feeding *feeding = context;
    const TokenBatch *batch = feeding->batch;
    size_t width = batch->network->feed_width;
    float *gate = batch->gate + row * width;
    if (batch->kept)
        memcpy(batch->kept->gate + row * width, gate, width * sizeof *gate);
    row_kernels()->activate(gate, block_is_gated(feeding->block) ? batch->up + row * width : NULL,
                            width, batch->network->activation == ACTIVATION_GELU);
}

/* The gate's rows and the up matrix's, as one list, fill the batch's `gate` and then its `up`. */
static bool expand_dense(const Block *block, TokenBatch *batch, const Runtime *runtime,
                         GError **error)
{
    size_t width = block->network->feed_width, tokens = batch->sequences * batch->length;
    float *outputs = batch->gate;
    for (ModuleKind kind = MODULE_GATE; kind <= MODULE_UP; kind++) {
        const Weights *whole = &block->modules[kind];
        for (size_t row = 0; row < whole->rows; row += width, outputs = batch->up) {
            Weights part = {whole->tensor, width, whole->columns,
                            whole->values + row * whole->columns,
                            .bias = whole->bias ? whole->bias + row : NULL};
            if (!weights_multiply(&part, batch->normed, tokens, outputs, width, runtime, error))
                return false;
        }
    }
    return runtime_each_row(runtime, tokens, activate_row, &(Feeding){block, batch}, error);
}

bool feed_expand(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    return (!block->modules[MODULE_UP].tensor || expand_dense(block, batch, runtime, error)) &&
           (!block_has_experts(block) ||
            (mixture_route(batch->mixture, block, batch->normed, batch->sequences, batch->length,
                           runtime, error) &&
             mixture_expand(batch->mixture, block, batch->normed, runtime, error)));
}

bool feed_contract(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    const Weights *down = &block->modules[MODULE_DOWN];
    size_t width = block->network->width, tokens = batch->sequences * batch->length;
    if (!down->tensor)
        memset(batch->normed, 0, tokens * width * sizeof(float));
    else if (!weights_multiply(down, batch->gate, tokens, batch->normed, width, runtime, error))
        return false;
    return !block_has_experts(block) ||
           mixture_contract(batch->mixture, block, batch->normed, runtime, error);
}
