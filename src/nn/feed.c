#include "nn/feed.h"

#include "nn/kernels/row_kernels.h"
#include "nn/mixture.h"

#include <string.h>

typedef struct {
    const Block *block;
    TokenBatch *batch;
    const Overwritten *kept;
} Feeding;

bool block_is_gated(const Block *block)
{
    const Weights *modules = block->modules;
    return modules[MODULE_GATE].rows + modules[MODULE_UP].rows > block_shape(block)->feed_width;
}

static void activate_row(const void *context, size_t row)
{
    const Feeding *feeding = context;
    const TokenBatch *batch = feeding->batch;
    size_t width = block_shape(feeding->block)->feed_width;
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
    size_t width = block_shape(block)->feed_width, tokens = batch->sequences * batch->length;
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
    return runtime_each_row(runtime, tokens, activate_row, &(Feeding){block, batch, batch->kept},
                            error);
}

bool feed_expand(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    return (!block->modules[MODULE_UP].tensor || expand_dense(block, batch, runtime, error)) &&
           (!block_has_experts(block) || (mixture_route(block, batch, runtime, error) &&
                                          mixture_expand(batch->mixture, block, runtime, error)));
}

static void join_row(const void *context, size_t row)
{
    const Feeding *feeding = context;
    const Weights *modules = feeding->block->modules, *share = &modules[MODULE_DENSE_SHARE];
    const Network *network = feeding->block->network;
    const Mixture *mixture = feeding->batch->mixture;
    size_t width = network->width, place = row * width;
    float *dense = feeding->batch->normed + place, *experts = mixture->outputs + place;
    if (feeding->kept) {
        memcpy(feeding->kept->dense + place, dense, width * sizeof *dense);
        memcpy(feeding->kept->experts + place, experts, width * sizeof *experts);
    }
    if (share->tensor)
        row_kernels()->scale(
            dense, width,
            logistic(row_kernels()->dot(share->values, mixture->inputs + place, width)));
    if (modules[MODULE_POST_DENSE_NORM].tensor) {
        weights_normalise(&modules[MODULE_POST_DENSE_NORM], network, dense, dense);
        weights_normalise(&modules[MODULE_POST_EXPERT_NORM], network, experts, experts);
    }
    row_kernels()->add(dense, experts, 1, width);
}

bool feed_contract(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    const Weights *down = &block->modules[MODULE_DOWN];
    size_t width = block->network->width, tokens = batch->sequences * batch->length;
    if (down->tensor &&
        !weights_multiply(down, batch->gate, tokens, batch->normed, width, runtime, error))
        return false;
    if (!block_has_experts(block))
        return true;
    float *outputs = down->tensor ? batch->mixture->outputs : batch->normed;
    memset(outputs, 0, tokens * width * sizeof *outputs);
    return mixture_contract(batch->mixture, block, outputs, runtime, error) &&
           (!down->tensor || runtime_each_row(runtime, tokens, join_row,
                                              &(Feeding){block, batch, batch->kept}, error));
}

/* The gradient of the share's logit takes the place of the first kept output, which is used up. */
static void split_row(const void *context, size_t row)
{
    const Feeding *feeding = context;
    const RowKernels *kernels = row_kernels();
    const Weights *modules = feeding->block->modules, *share = &modules[MODULE_DENSE_SHARE];
    const Network *network = feeding->block->network;
    const Mixture *mixture = feeding->batch->mixture;
    size_t width = network->width, place = row * width;
    float *of_dense = feeding->batch->normed + place, *dense = feeding->kept->dense + place;
    memcpy(mixture->outputs + place, of_dense, width * sizeof *of_dense);
    if (modules[MODULE_POST_DENSE_NORM].tensor) {
        weights_normalise_back(&modules[MODULE_POST_DENSE_NORM], network, dense, of_dense);
        weights_normalise_back(&modules[MODULE_POST_EXPERT_NORM], network,
                               feeding->kept->experts + place, mixture->outputs + place);
    }
    if (!share->tensor)
        return;
    float open = logistic(kernels->dot(share->values, mixture->inputs + place, width));
    *dense = open * (1 - open) * kernels->dot(of_dense, dense, width);
    kernels->scale(of_dense, width, open);
}

bool feed_split_gradient(const Block *block, TokenBatch *batch, const Overwritten *kept,
                         const Runtime *runtime, GError **error)
{
    return runtime_each_row(runtime, batch->sequences * batch->length, split_row,
                            &(Feeding){block, batch, kept}, error);
}

void feed_join_gradient(const Block *block, const TokenBatch *batch, const Overwritten *kept,
                        size_t token, const float *entered, float *of_normed, float *of_residual)
{
    const RowKernels *kernels = row_kernels();
    const Network *network = block->network;
    const Weights *modules = block->modules;
    size_t width = network->width, place = token * width;
    float *inputs = batch->mixture->inputs + place, *routed = batch->mixture->routed + place;
    if (modules[MODULE_DENSE_SHARE].tensor)
        kernels->add(inputs, modules[MODULE_DENSE_SHARE].values, kept->dense[place], width);
    if (!modules[MODULE_ROUTER_NORM].tensor) {
        kernels->add(of_normed, inputs, 1, width);
        return;
    }
    weights_normalise_back(&modules[MODULE_EXPERT_NORM], network, entered, inputs);
    weights_normalise_back(&modules[MODULE_ROUTER_NORM], network, entered, routed);
    kernels->add(of_residual, inputs, 1, width);
    kernels->add(of_residual, routed, mixture_router_scale(network), width);
}
