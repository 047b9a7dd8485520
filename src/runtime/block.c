#include "runtime/block.h"

#include "runtime/attention.h"
#include "runtime/kernels/row_kernels.h"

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

uint64_t batch_token_bytes(const Network *network)
{
    return sizeof(float) * (2 * network->width + attention_qkv_width(network) +
                            network->heads * network->head_width + 2 * network->feed_width);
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
              runtime_floats(tokens * batch_token_bytes(network) / sizeof(float), error)))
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
    row_kernels()->add(pass->batch->residual + row * width, change, 1, width);
}

static bool add_to_residual(Pass *pass, ModuleKind matrix, ModuleKind norm, const float *inputs,
                            GError **error)
{
    pass->post_norm = &pass->block->modules[norm];
    return weights_multiply(&pass->block->modules[matrix], inputs, pass->tokens,
                            pass->batch->normed, pass->network->width, pass->runtime, error) &&
           runtime_each_row(pass->runtime, pass->tokens, add_row, pass, error);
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

bool block_is_gated(const Block *block)
{
    const Weights *modules = block->modules;
    return modules[MODULE_GATE].rows + modules[MODULE_UP].rows > block->network->feed_width;
}

static void activate_row(const void *context, size_t row)
{
    const Pass *pass = context;
    size_t width = pass->network->feed_width;
    float *gate = pass->batch->gate + row * width;
    if (pass->batch->kept)
        memcpy(pass->batch->kept->gate + row * width, gate, width * sizeof *gate);
    row_kernels()->activate(gate,
                            block_is_gated(pass->block) ? pass->batch->up + row * width : NULL,
                            width, pass->network->activation == ACTIVATION_GELU);
}

/* The gate's rows and the up matrix's, as one list, fill the batch's `gate` and then its `up`. */
static bool expand(const Pass *pass, GError **error)
{
    size_t width = pass->network->feed_width;
    float *outputs = pass->batch->gate;
    for (ModuleKind kind = MODULE_GATE; kind <= MODULE_UP; kind++) {
        const Weights *whole = &pass->block->modules[kind];
        for (size_t row = 0; row < whole->rows; row += width, outputs = pass->batch->up) {
            Weights part = {whole->tensor, width, whole->columns,
                            whole->values + row * whole->columns,
                            whole->bias ? whole->bias + row : NULL};
            if (!weights_multiply(&part, pass->batch->normed, pass->tokens, outputs, width,
                                  pass->runtime, error))
                return false;
        }
    }
    return runtime_each_row(pass->runtime, pass->tokens, activate_row, pass, error);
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
        return (tap == TAP_DOWN ? expand : attend)(&pass, error);
    return normalise(&pass, tap == TAP_QKV ? MODULE_ATTENTION_NORM : MODULE_FEED_NORM, error);
}

bool block_end_half(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                    GError **error)
{
    Pass pass = pass_of(block, batch, runtime);
    pass.feeds = tap == TAP_DOWN;
    return add_to_residual(&pass, pass.feeds ? MODULE_DOWN : MODULE_ATTENTION_OUTPUT,
                           pass.feeds ? MODULE_POST_FEED_NORM : MODULE_POST_ATTENTION_NORM,
                           batch_inputs(batch, tap), error);
}

bool block_apply(const Block *block, TokenBatch *batch, const Observer *observer, Tap last,
                 const Runtime *runtime, GError **error)
{
    for (Tap tap = TAP_QKV; tap <= TAP_DOWN; tap++) {
        Inputs inputs = {block, tap, batch_inputs(batch, tap), batch->sequences * batch->length,
                         tap_columns(block->network, tap)};
        if (!block_reach(block, batch, tap, runtime, error) ||
            (observer && observer->see && !observer->see(observer->context, &inputs, error)))
            return false;
        if (tap == last)
            return true;
        if (tap_ends_half(tap) && !block_end_half(block, batch, tap, runtime, error))
            return false;
    }
    return true;
}
