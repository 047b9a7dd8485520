#include "nn/block.h"

#include "nn/attention.h"
#include "nn/delta_net.h"
#include "nn/feed.h"
#include "nn/kernels/row_kernels.h"
#include "nn/mixture.h"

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

size_t block_qkv_width(const Network *network, const BlockShape *shape)
{
    return shape->recurrent ? delta_net_qkv_width(shape) : attention_qkv_width(network, shape);
}

size_t block_mixed_width(const Network *network G_GNUC_UNUSED, const BlockShape *shape)
{
    return shape->heads * shape->head_width;
}

size_t block_feed_width(const Network *network G_GNUC_UNUSED, const BlockShape *shape)
{
    return shape->feed_width;
}

size_t block_cache_floats(const BlockShape *shape, size_t longest)
{
    return shape->recurrent ? delta_net_cache_floats(shape)
           : shape->borrows ? 0
                            : longest * attention_cache_width(shape);
}

static uint64_t own_token_bytes(const Network *network)
{
    return sizeof(float) *
           (2 * network->width + network_most(network, block_qkv_width) +
            network_most(network, block_mixed_width) + 2 * network_most(network, block_feed_width) +
            network->input_width + carried_batch_floats(network));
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
    batch->mixed = batch->qkv + tokens * network_most(network, block_qkv_width);
    batch->gate = batch->mixed + tokens * network_most(network, block_mixed_width);
    batch->up = batch->gate + tokens * network_most(network, block_feed_width);
    batch->input_gate = batch->up + tokens * network_most(network, block_feed_width);
    batch->carried = carried_in(network, batch->input_gate + tokens * network->input_width, tokens);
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

bool batch_read(TokenBatch *batch, const Activations *streams, size_t block, size_t first,
                GError **error)
{
    return activations_read(streams, first, batch->sequences, batch->residual, error) &&
           carried_read(streams, batch->network, block, first, batch->sequences, &batch->carried,
                        error);
}

bool batch_write(const TokenBatch *batch, Activations *streams, size_t block, size_t first,
                 GError **error)
{
    return activations_write(streams, first, batch->sequences, batch->residual, error) &&
           (!batch->network->blocks[block].shape.lends ||
            carried_write(streams, batch->network, block, first, batch->sequences, &batch->carried,
                          error));
}

typedef struct {
    const Block *block;
    const Network *network;
    TokenBatch *batch;
    size_t tokens;
    const Runtime *runtime;
    Tap tap;
} Pass;

static bool normalise(const Pass *pass, ModuleKind kind, GError **error)
{
    return weights_normalise_rows(&pass->block->modules[kind], pass->network, pass->batch->residual,
                                  pass->tokens, pass->batch->normed, pass->runtime, error);
}

float stage_output_scale(const Block *block, Tap tap)
{
    const Weights *scale = &block->modules[MODULE_OUTPUT_SCALE];
    return scale->tensor && tap == network_last_tap(block->network) ? *scale->values : 1;
}

static void add_row(const void *context, size_t row)
{
    const Pass *pass = context;
    const Weights *post_norm = &pass->block->modules[stage_post_norm(pass->tap)];
    size_t width = pass->network->width;
    float *change = pass->batch->normed + row * width,
          *residual = pass->batch->residual + row * width;
    if (post_norm->tensor && pass->batch->kept)
        memcpy(pass->batch->kept->changes[tap_stage(pass->tap)] + row * width, change,
               width * sizeof *change);
    if (post_norm->tensor)
        weights_normalise(post_norm, pass->network, change, change);
    row_kernels()->add(residual, change, pass->network->residual_scale, width);
    float scale = stage_output_scale(pass->block, pass->tap);
    if (scale != 1)
        row_kernels()->scale(residual, width, scale);
}

static bool mix_tokens(const Pass *pass, GError **error)
{
    const BlockShape *shape = block_shape(pass->block);
    float *outputs = pass->batch->qkv;
    for (ModuleKind kind = MODULE_QKV; module_tap(kind) == TAP_QKV; kind++) {
        const Weights *weights = &pass->block->modules[kind];
        if (weights->tensor &&
            !weights_multiply(weights, pass->batch->normed, pass->tokens, outputs,
                              block_qkv_width(pass->network, shape), pass->runtime, error))
            return false;
        outputs += weights->rows;
    }
    return (shape->recurrent ? delta_net_apply : attention_apply)(pass->block, pass->batch,
                                                                  pass->runtime, error);
}

static void admit_row(const void *context, size_t row)
{
    const TokenBatch *batch = context;
    size_t width = batch->network->input_width;
    float *gate = batch->input_gate + row * width;
    if (batch->kept)
        memcpy(batch->kept->input_gate + row * width, gate, width * sizeof *gate);
    row_kernels()->activate(gate, batch->carried.inputs + row * width, width,
                            batch->network->activation == ACTIVATION_GELU);
}

static bool admit_inputs(const Pass *pass, GError **error)
{
    TokenBatch *batch = pass->batch;
    return weights_multiply(&pass->block->modules[MODULE_INPUT_GATE], batch->normed, pass->tokens,
                            batch->input_gate, pass->network->input_width, pass->runtime, error) &&
           runtime_each_row(pass->runtime, pass->tokens, admit_row, batch, error);
}

static Pass pass_of(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime)
{
    return (Pass){block, block->network, batch, batch->sequences * batch->length, runtime, tap};
}

size_t tap_columns(const Network *network, size_t block, Tap tap)
{
    if (!tap_ends_stage(tap))
        return network->width;
    const BlockShape *shape = &network->blocks[block].shape;
    return tap == TAP_ATTENTION_OUTPUT ? block_mixed_width(network, shape)
           : tap == TAP_DOWN           ? shape->feed_width
                                       : network->input_width;
}

float *batch_inputs(const TokenBatch *batch, Tap tap)
{
    return tap == TAP_ATTENTION_OUTPUT   ? batch->mixed
           : tap == TAP_DOWN             ? batch->gate
           : tap == TAP_INPUT_PROJECTION ? batch->input_gate
                                         : batch->normed;
}

bool block_reach(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                 GError **error)
{
    Pass pass = pass_of(block, batch, tap, runtime);
    switch (tap) {
    case TAP_QKV:
        return normalise(&pass, MODULE_ATTENTION_NORM, error);
    case TAP_ATTENTION_OUTPUT:
        return mix_tokens(&pass, error);
    case TAP_UP:
        return normalise(&pass, MODULE_FEED_NORM, error);
    case TAP_DOWN:
        return feed_expand(block, batch, runtime, error);
    case TAP_INPUT_GATE:
        memcpy(batch->normed, batch->residual, pass.tokens * pass.network->width * sizeof(float));
        return true;
    default:
        return admit_inputs(&pass, error);
    }
}

bool block_end_stage(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                     GError **error)
{
    Pass pass = pass_of(block, batch, tap, runtime);
    return (tap == TAP_DOWN ? feed_contract(block, batch, runtime, error)
                            : weights_multiply(&block->modules[stage_matrix(tap)],
                                               batch_inputs(batch, tap), pass.tokens, batch->normed,
                                               block->network->width, runtime, error)) &&
           runtime_each_row(runtime, pass.tokens, add_row, &pass, error);
}

static bool show(const Observer *observer, const Block *block, const TokenBatch *batch, Tap tap,
                 GError **error)
{
    Inputs inputs = {block, tap, batch_inputs(batch, tap), batch->sequences * batch->length,
                     tap_columns(block->network, block->index, tap)};
    if (observer->see && inputs.columns && !observer->see(observer->context, &inputs, error))
        return false;
    return tap != TAP_DOWN || !observer->see_experts || !block_has_experts(block) ||
           observer->see_experts(observer->context, block, batch->mixture, error);
}

bool block_apply(const Block *block, TokenBatch *batch, const Observer *observer, Tap last,
                 const Runtime *runtime, GError **error)
{
    for (Tap tap = TAP_QKV; tap <= network_last_tap(block->network); tap++) {
        if (!block_reach(block, batch, tap, runtime, error) ||
            (observer && !show(observer, block, batch, tap, error)))
            return false;
        if (tap == last)
            return true;
        if (tap_ends_stage(tap) && !block_end_stage(block, batch, tap, runtime, error))
            return false;
    }
    return true;
}
