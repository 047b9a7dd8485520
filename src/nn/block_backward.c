/* The part of backward.h that takes one batch through one block. */
#include "nn/attention.h"
#include "nn/backward.h"
#include "nn/delta_net.h"
#include "nn/feed.h"
#include "nn/kernels/row_kernels.h"
#include "nn/mixture.h"
#include "nn/mixture_backward.h"

#include <string.h>

/* One allocation. Pages that a block has no use for are never touched. */
struct Tape {
    float *entered[STAGES_IN_BLOCK]; /* the residual, as each stage found it */
    Overwritten kept;
    float *qkv_gradient;
    Carried gradients;
};

static float *take(float *room, size_t *used, size_t count)
{
    *used += count;
    return room ? room + *used - count : NULL;
}

/* Returns the floats that it takes. `room` may be NULL, to count them. */
static size_t lay_out(Tape *tape, const Network *network, size_t tokens, float *room)
{
    size_t used = 0, stream = tokens * network->width;
    size_t qkv = tokens * network_most(network, block_qkv_width);
    for (size_t i = 0; i <= tap_stage(network_last_tap(network)); i++) {
        tape->entered[i] = take(room, &used, stream);
        tape->kept.changes[i] = take(room, &used, stream);
    }
    tape->kept.qkv = take(room, &used, qkv);
    tape->qkv_gradient = take(room, &used, qkv);
    tape->kept.mixed =
        take(room, &used,
             network->gated_queries ? tokens * network_most(network, block_mixed_width) : 0);
    tape->kept.gate = take(room, &used, tokens * network_most(network, block_feed_width));
    tape->kept.dense = take(room, &used, network->experts ? stream : 0);
    tape->kept.experts = take(room, &used, network->experts ? stream : 0);
    tape->kept.input_gate = take(room, &used, tokens * network->input_width);
    tape->gradients.keys = take(room, &used, tokens * carried_keys_width(network));
    tape->gradients.inputs = take(room, &used, tokens * network->input_width);
    return used;
}

uint64_t tape_token_bytes(const Network *network)
{
    return sizeof(float) * lay_out(&(Tape){0}, network, 1, NULL);
}

Tape *tape_new(const TokenBatch *batch, GError **error)
{
    size_t tokens = batch->sequences * batch->length;
    float *room = runtime_floats(tokens * tape_token_bytes(batch->network) / sizeof(float), error);
    if (!room)
        return NULL;
    Tape *tape = g_new0(Tape, 1);
    lay_out(tape, batch->network, tokens, room);
    return tape;
}

const Carried *tape_carried_gradients(const Tape *tape)
{
    return &tape->gradients;
}

void tape_free(Tape *tape)
{
    if (tape)
        g_free(tape->entered[0]);
    g_free(tape);
}

static bool record(const Block *block, TokenBatch *batch, Tape *tape, bool ends,
                   const Runtime *runtime, GError **error)
{
    Tap last = network_last_tap(block->network);
    bool done = true;
    batch->kept = &tape->kept;
    for (Tap tap = TAP_ATTENTION_OUTPUT; done && tap <= last; tap += 2) {
        memcpy(tape->entered[tap_stage(tap)], batch->residual,
               batch->sequences * batch->length * block->network->width * sizeof(float));
        done = block_reach(block, batch, tap - 1, runtime, error) &&
               block_reach(block, batch, tap, runtime, error) &&
               ((tap == last && !ends) || block_end_stage(block, batch, tap, runtime, error));
    }
    batch->kept = NULL;
    return done;
}

bool block_record(const Block *block, TokenBatch *batch, Tape *tape, const Runtime *runtime,
                  GError **error)
{
    return record(block, batch, tape, true, runtime, error);
}

static bool feeds_both_ways(const Block *block)
{
    return block_has_experts(block) && block->modules[MODULE_DOWN].tensor;
}

bool block_retrace(const Block *block, TokenBatch *batch, Tape *tape, const Runtime *runtime,
                   GError **error)
{
    bool needs_end = feeds_both_ways(block) ||
                     block->modules[stage_post_norm(network_last_tap(block->network))].tensor;
    return record(block, batch, tape, needs_end, runtime, error);
}

/* On the way back, each of the batch's arrays is replaced by its gradient once it has been shown.
 */
typedef struct {
    const Block *block;
    const Network *network;
    TokenBatch *batch;
    size_t tokens;
    const Tape *tape;
    float *gradient;
    const GradientObserver *observer;
    const Runtime *runtime;
    Tap tap; /* the last of the stage at hand */
} Return;

/* Some rows of a matrix, and the gradients of their outputs. */
typedef struct {
    ModuleKind kind;
    size_t first_row, rows;
    const float *gradients;
    size_t stride;
} Stretch;

/* Shows the parts that multiplied one tap's inputs, and replaces those with their gradients. */
static bool cross(const Return *back, const Stretch *parts, size_t count, GError **error)
{
    const GradientObserver *observer = back->observer;
    float *inputs = batch_inputs(back->batch, module_tap(parts->kind));
    for (const Stretch *part = parts; observer && observer->see && part < parts + count; part++) {
        Gradients shown = {back->block,     part->kind,      0,          back->tokens, inputs,
                           part->gradients, part->first_row, part->rows, part->stride};
        if (!observer->see(observer->context, &shown, error))
            return false;
    }
    for (const Stretch *part = parts; part < parts + count; part++) {
        Weights rows = back->block->modules[part->kind];
        rows.values += part->first_row * rows.columns;
        rows.rows = part->rows;
        if (!weights_multiply_back(&rows, part->gradients, part->stride, back->tokens, inputs,
                                   part > parts, back->runtime, error))
            return false;
    }
    return true;
}

static void change_row(const void *context, size_t row)
{
    const Return *back = context;
    const Weights *post_norm = &back->block->modules[stage_post_norm(back->tap)];
    size_t width = back->network->width, place = row * width;
    float *change = back->batch->normed + place, scale = stage_output_scale(back->block, back->tap);
    if (scale != 1)
        row_kernels()->scale(back->gradient + place, width, scale);
    memcpy(change, back->gradient + place, width * sizeof *change);
    row_kernels()->scale(change, width, back->network->residual_scale);
    if (post_norm->tensor)
        weights_normalise_back(post_norm, back->network,
                               back->tape->kept.changes[tap_stage(back->tap)] + place, change);
}

/* It leaves the gradient of what the stage's last matrices give in the batch's `normed`. */
static bool enter_stage(Return *back, Tap tap, GError **error)
{
    back->tap = tap;
    return runtime_each_row(back->runtime, back->tokens, change_row, back, error);
}

static bool cross_last_matrix(const Return *back, GError **error)
{
    size_t width = back->network->width;
    return cross(back, &(Stretch){stage_matrix(back->tap), 0, width, back->batch->normed, width}, 1,
                 error);
}

/* The third stage has none, and takes the residual as it is. */
static const Weights *first_norm(const Return *back)
{
    return &back->block->modules[back->tap == TAP_DOWN ? MODULE_FEED_NORM : MODULE_ATTENTION_NORM];
}

static void norm_row(const void *context, size_t row)
{
    const Return *back = context;
    size_t width = back->network->width, place = row * width;
    const float *entered = back->tape->entered[tap_stage(back->tap)] + place;
    float *of_normed = back->batch->normed + place;
    if (back->tap == TAP_DOWN && block_has_experts(back->block))
        feed_join_gradient(back->block, back->batch, &back->tape->kept, row, entered, of_normed,
                           back->gradient + place);
    if (back->tap != TAP_INPUT_PROJECTION)
        weights_normalise_back(first_norm(back), back->network, entered, of_normed);
    row_kernels()->add(back->gradient + place, of_normed, 1, width);
}

/* Their inputs were overwritten, and cost less to compute again than to keep. */
static bool cross_first_matrices(const Return *back, const Stretch *parts, size_t count,
                                 GError **error)
{
    const float *entered = back->tape->entered[tap_stage(back->tap)];
    if (back->tap == TAP_INPUT_PROJECTION)
        memcpy(back->batch->normed, entered, back->tokens * back->network->width * sizeof *entered);
    else if (!weights_normalise_rows(first_norm(back), back->network, entered, back->tokens,
                                     back->batch->normed, back->runtime, error))
        return false;
    return cross(back, parts, count, error) &&
           runtime_each_row(back->runtime, back->tokens, norm_row, back, error);
}

static void admission_row(const void *context, size_t row)
{
    const Return *back = context;
    size_t width = back->network->input_width, place = row * width;
    float *inputs = back->tape->gradients.inputs + place;
    memcpy(inputs, back->batch->carried.inputs + place, width * sizeof *inputs);
    row_kernels()->activate_back(back->tape->kept.input_gate + place, inputs, width,
                                 back->network->activation == ACTIVATION_GELU,
                                 back->batch->input_gate + place);
}

static bool admit_backward(Return *back, GError **error)
{
    size_t width = back->network->input_width;
    return enter_stage(back, TAP_INPUT_PROJECTION, error) && cross_last_matrix(back, error) &&
           runtime_each_row(back->runtime, back->tokens, admission_row, back, error) &&
           cross_first_matrices(
               back, &(Stretch){MODULE_INPUT_GATE, 0, width, back->batch->input_gate, width}, 1,
               error);
}

static void activation_row(const void *context, size_t row)
{
    const Return *back = context;
    size_t width = block_shape(back->block)->feed_width, place = row * width;
    row_kernels()->activate_back(
        back->tape->kept.gate + place, block_is_gated(back->block) ? back->batch->up + place : NULL,
        width, back->network->activation == ACTIVATION_GELU, back->batch->gate + place);
}

static bool cross_mixture(const Return *back, GError **error)
{
    TokenBatch *batch = back->batch;
    bool both = feeds_both_ways(back->block);
    return (!both ||
            feed_split_gradient(back->block, batch, &back->tape->kept, back->runtime, error)) &&
           mixture_backward(batch->mixture, back->block,
                            both ? batch->mixture->outputs : batch->normed, back->observer,
                            back->runtime, error);
}

static bool feed_backward(Return *back, GError **error)
{
    size_t width = block_shape(back->block)->feed_width, count = 0;
    Stretch parts[2] = {0};
    for (ModuleKind kind = MODULE_GATE; kind <= MODULE_UP; kind++)
        for (size_t row = 0; row < back->block->modules[kind].rows; row += width, count++)
            parts[count] =
                (Stretch){kind, row, width, count ? back->batch->up : back->batch->gate, width};
    if (!enter_stage(back, TAP_DOWN, error) ||
        (block_has_experts(back->block) && !cross_mixture(back, error)))
        return false;
    if (count > 0)
        return cross_last_matrix(back, error) &&
               runtime_each_row(back->runtime, back->tokens, activation_row, back, error) &&
               cross_first_matrices(back, parts, count, error);
    memset(back->batch->normed, 0, back->tokens * back->network->width * sizeof(float));
    return runtime_each_row(back->runtime, back->tokens, norm_row, back, error);
}

static bool mix_backward(Return *back, GError **error)
{
    const Tape *tape = back->tape;
    const BlockShape *shape = block_shape(back->block);
    const float *gradients = tape->qkv_gradient;
    size_t count = 0;
    Stretch parts[MODULE_COUNT] = {0};
    for (ModuleKind kind = MODULE_QKV; module_tap(kind) == TAP_QKV; kind++) {
        size_t rows = back->block->modules[kind].rows;
        if (rows)
            parts[count++] =
                (Stretch){kind, 0, rows, gradients, block_qkv_width(back->network, shape)};
        gradients += rows;
    }
    return enter_stage(back, TAP_ATTENTION_OUTPUT, error) && cross_last_matrix(back, error) &&
           (shape->recurrent
                ? delta_net_backward(back->block, back->batch, tape->qkv_gradient, back->runtime,
                                     error)
                : attention_backward(back->block, back->batch, &tape->kept, tape->qkv_gradient,
                                     tape->gradients.keys, back->runtime, error)) &&
           cross_first_matrices(back, parts, count, error);
}

bool block_backward(const Block *block, TokenBatch *batch, Tape *tape, float *gradient,
                    const GradientObserver *observer, const Runtime *runtime, GError **error)
{
    Return back = {block,   block->network, batch,    batch->sequences * batch->length,
                   tape,    gradient,       observer, runtime,
                   TAP_NONE};
    return (!block->modules[MODULE_INPUT_GATE].tensor || admit_backward(&back, error)) &&
           feed_backward(&back, error) && mix_backward(&back, error);
}
