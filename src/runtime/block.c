#include "runtime/block.h"

#include "runtime/attention.h"
#include "runtime/feed.h"
#include "runtime/kernels/row_kernels.h"
#include "runtime/mixture.h"

#include <string.h>

bool block_read(Block *block, const Network *network, size_t index, const Runtime *runtime,
                GError **error)
{
    block->network = network;
    block->index = index;
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        if (!weights_read(&block->modules[kind], network->blocks[index].modules[kind], 0, 0,
                          runtime, error))
            return false;
    return true;
}

void block_clear(Block *block)
{
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        weights_clear(&block->modules[kind]);
}

static uint64_t own_token_bytes(const Network *network)
{
    return sizeof(float) * (2 * network->width + attention_qkv_width(network) +
                            network->heads * network->head_width + 2 * network->feed_width);
}

uint64_t batch_token_bytes(const Network *network)
{
    return own_token_bytes(network) + mixture_token_bytes(network);
}

TokenBatch *batch_new(const Network *network, size_t sequences, size_t length, size_t longest,
                      GError **error)
{
    if (!network_check_length(network, longest, error))
        return NULL;
    g_autoptr(TokenBatch) batch = g_new(TokenBatch, 1);
    *batch = (TokenBatch){
        .network = network, .sequences = sequences, .length = length, .longest = longest};
    size_t tokens = sequences * length;
    if (!(batch->residual =
              runtime_floats(tokens * own_token_bytes(network) / sizeof(float), error)) ||
        (network->experts && !(batch->mixture = mixture_new(network, tokens, error))))
        return NULL;
    batch->normed = batch->residual + tokens * network->width;
    batch->qkv = batch->normed + tokens * network->width;
    batch->mixed = batch->qkv + tokens * attention_qkv_width(network);
    batch->gate = batch->mixed + tokens * network->heads * network->head_width;
    batch->up = batch->gate + tokens * network->feed_width;
    if (!network->positions.weight &&
        (!(batch->turns = rotary_table(&network->rotary, longest, error)) ||
         !(batch->window_turns = rotary_table(&network->window_rotary, longest, error))))
        return NULL;
    return g_steal_pointer(&batch);
}

void batch_free(TokenBatch *batch)
{
    if (!batch)
        return;
    g_free(batch->residual);
    mixture_free(batch->mixture);
    g_free(batch->turns);
    g_free(batch->window_turns);
    g_free(batch);
}

typedef struct {
    const Block *block;
    const Network *network;
    TokenBatch *batch;
    size_t tokens;
    const Runtime *runtime;
    const Weights *post_norm; /* of the half that is being added to the residual */
    bool feeds;               /* that half is the second */
} Pass;

static bool normalise(const Pass *pass, ModuleKind kind, GError **error)
{
    return weights_normalise_rows(&pass->block->modules[kind], pass->network, pass->batch->residual,
                                  pass->tokens, pass->batch->normed, pass->runtime, error);
}

static void add_row(const void *context, size_t row)
{
    const Pass *pass = context;
    size_t width = pass->network->width;
    float *change = pass->batch->normed + row * width;
    if (pass->post_norm->tensor && pass->batch->kept)
        memcpy(pass->batch->kept->changes[pass->feeds] + row * width, change,
               width * sizeof *change);
    if (pass->post_norm->tensor)
        weights_normalise(pass->post_norm, pass->network, change, change);
    row_kernels()->add(pass->batch->residual + row * width, change, pass->network->residual_scale,
                       width);
}

static bool attend(const Pass *pass, GError **error)
{
    float *outputs = pass->batch->qkv;
    for (ModuleKind kind = MODULE_QKV; kind <= MODULE_VALUE; kind++) {
        const Weights *weights = &pass->block->modules[kind];
        if (weights->tensor &&
            !weights_multiply(weights, pass->batch->normed, pass->tokens, outputs,
                              attention_qkv_width(pass->network), pass->runtime, error))
            return false;
        outputs += weights->rows;
    }
    return attention_apply(pass->block, pass->batch, pass->runtime, error);
}

static Pass pass_of(const Block *block, TokenBatch *batch, const Runtime *runtime)
{
    return (Pass){block,   block->network, batch, batch->sequences * batch->length,
                  runtime, NULL,           false};
}

size_t tap_columns(const Network *network, Tap tap)
{
    return tap == TAP_ATTENTION_OUTPUT ? network->heads * network->head_width
           : tap == TAP_DOWN           ? network->feed_width
                                       : network->width;
}

float *batch_inputs(const TokenBatch *batch, Tap tap)
{
    return tap == TAP_ATTENTION_OUTPUT ? batch->mixed
           : tap == TAP_DOWN           ? batch->gate
                                       : batch->normed;
}

bool block_reach(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                 GError **error)
{
    Pass pass = pass_of(block, batch, runtime);
    if (tap_ends_half(tap))
        return tap == TAP_DOWN ? feed_expand(block, batch, runtime, error) : attend(&pass, error);
    return normalise(&pass, tap == TAP_QKV ? MODULE_ATTENTION_NORM : MODULE_FEED_NORM, error);
}

bool block_end_half(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                    GError **error)
{
    Pass pass = pass_of(block, batch, runtime);
    pass.feeds = tap == TAP_DOWN;
    pass.post_norm = &block->modules[half_post_norm(tap)];
    return (pass.feeds ? feed_contract(block, batch, runtime, error)
                       : weights_multiply(&block->modules[half_matrix(tap)],
                                          batch_inputs(batch, tap), pass.tokens, batch->normed,
                                          block->network->width, runtime, error)) &&
           runtime_each_row(runtime, pass.tokens, add_row, &pass, error);
}

static bool show(const Observer *observer, const Block *block, const TokenBatch *batch, Tap tap,
                 GError **error)
{
    Inputs inputs = {block, tap, batch_inputs(batch, tap), batch->sequences * batch->length,
                     tap_columns(block->network, tap)};
    if (observer->see && inputs.columns && !observer->see(observer->context, &inputs, error))
        return false;
    return tap != TAP_DOWN || !observer->see_experts || !block_has_experts(block) ||
           observer->see_experts(observer->context, block, batch->mixture, error);
}

bool block_apply(const Block *block, TokenBatch *batch, const Observer *observer, Tap last,
                 const Runtime *runtime, GError **error)
{
    for (Tap tap = TAP_QKV; tap <= TAP_DOWN; tap++) {
        if (!block_reach(block, batch, tap, runtime, error) ||
            (observer && !show(observer, block, batch, tap, error)))
            return false;
        if (tap == last)
            return true;
        if (tap_ends_half(tap) && !block_end_half(block, batch, tap, runtime, error))
            return false;
    }
    return true;
}
