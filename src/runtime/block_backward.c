/* The part of backward.h that takes one batch through one block. */
#include "runtime/attention.h"
#include "runtime/backward.h"
#include "runtime/feed.h"
#include "runtime/kernels/row_kernels.h"
#include "runtime/mixture_backward.h"

#include <string.h>

/* One allocation. Pages that a block has no use for are never touched. */
struct Tape {
    float *entered[2]; /* the residual, as each half found it */
    Overwritten kept;
    float *qkv_gradient;
};

uint64_t tape_token_bytes(const Network *network)
{
    return sizeof(float) *
           (4 * network->width + 2 * attention_qkv_width(network) + network->feed_width);
}

Tape *tape_new(const TokenBatch *batch, GError **error)
{
    const Network *network = batch->network;
    size_t tokens = batch->sequences * batch->length, stream = tokens * network->width;
    float *rows = runtime_floats(tokens * tape_token_bytes(network) / sizeof(float), error);
    if (!rows)
        return NULL;
    Tape *tape = g_new(Tape, 1);
    *tape = (Tape){
        .entered = {rows, rows + stream},
        .kept = {.changes = {rows + 2 * stream, rows + 3 * stream}, .gate = rows + 4 * stream}};
    tape->kept.qkv = tape->kept.gate + tokens * network->feed_width;
    tape->qkv_gradient = tape->kept.qkv + tokens * attention_qkv_width(network);
    return tape;
}

void tape_free(Tape *tape)
{
    if (tape)
        g_free(tape->entered[0]);
    g_free(tape);
}

typedef struct {
    size_t index;
    Tap first_tap, last_tap;
    ModuleKind norm;
} Half;

static const Half attending = {0, TAP_QKV, TAP_ATTENTION_OUTPUT, MODULE_ATTENTION_NORM};
static const Half feeding = {1, TAP_UP, TAP_DOWN, MODULE_FEED_NORM};

static const Weights *post_norm_of(const Block *block, const Half *half)
{
    return &block->modules[half_post_norm(half->last_tap)];
}

static bool record_half(const Block *block, TokenBatch *batch, Tape *tape, const Half *half,
                        bool ends, const Runtime *runtime, GError **error)
{
    memcpy(tape->entered[half->index], batch->residual,
           batch->sequences * batch->length * block->network->width * sizeof(float));
    batch->kept = &tape->kept;
    bool done = block_reach(block, batch, half->first_tap, runtime, error) &&
                block_reach(block, batch, half->last_tap, runtime, error) &&
                (!ends || block_end_half(block, batch, half->last_tap, runtime, error));
    batch->kept = NULL;
    return done;
}

bool block_record(const Block *block, TokenBatch *batch, Tape *tape, const Runtime *runtime,
                  GError **error)
{
    return record_half(block, batch, tape, &attending, true, runtime, error) &&
           record_half(block, batch, tape, &feeding, true, runtime, error);
}

bool block_retrace(const Block *block, TokenBatch *batch, Tape *tape, const Runtime *runtime,
                   GError **error)
{
    bool needs_end = post_norm_of(block, &feeding)->tensor != NULL;
    return record_half(block, batch, tape, &attending, true, runtime, error) &&
           record_half(block, batch, tape, &feeding, needs_end, runtime, error);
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
    const Half *half;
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
    const Weights *post_norm = post_norm_of(back->block, back->half);
    size_t width = back->network->width, place = row * width;
    float *change = back->batch->normed + place;
    memcpy(change, back->gradient + place, width * sizeof *change);
    row_kernels()->scale(change, width, back->network->residual_scale);
    if (post_norm->tensor)
        weights_normalise_back(post_norm, back->network,
                               back->tape->kept.changes[back->half->index] + place, change);
}

/* It leaves the gradient of the matrix's outputs in the batch's `normed`. */
static bool cross_last_matrix(const Return *back, GError **error)
{
    size_t width = back->network->width;
    Stretch whole = {half_matrix(back->half->last_tap), 0, width, back->batch->normed, width};
    return runtime_each_row(back->runtime, back->tokens, change_row, back, error) &&
           (!back->block->modules[whole.kind].tensor || cross(back, &whole, 1, error));
}

static void norm_row(const void *context, size_t row)
{
    const Return *back = context;
    size_t width = back->network->width, place = row * width;
    if (back->half == &feeding && block_has_experts(back->block))
        row_kernels()->add(back->batch->normed + place, back->batch->mixture->inputs + place, 1,
                           width);
    weights_normalise_back(&back->block->modules[back->half->norm], back->network,
                           back->tape->entered[back->half->index] + place,
                           back->batch->normed + place);
    row_kernels()->add(back->gradient + place, back->batch->normed + place, 1, width);
}

/* Their inputs were overwritten, and cost less to compute again than to keep. */
static bool cross_first_matrices(const Return *back, const Stretch *parts, size_t count,
                                 GError **error)
{
    return weights_normalise_rows(&back->block->modules[back->half->norm], back->network,
                                  back->tape->entered[back->half->index], back->tokens,
                                  back->batch->normed, back->runtime, error) &&
           cross(back, parts, count, error) &&
           runtime_each_row(back->runtime, back->tokens, norm_row, back, error);
}

static void activation_row(const void *context, size_t row)
{
    const Return *back = context;
    size_t width = back->network->feed_width, place = row * width;
    row_kernels()->activate_back(
        back->tape->kept.gate + place, block_is_gated(back->block) ? back->batch->up + place : NULL,
        width, back->network->activation == ACTIVATION_GELU, back->batch->gate + place);
}

static bool feed_backward(Return *back, GError **error)
{
    size_t width = back->network->feed_width, count = 0;
    Stretch parts[2] = {0};
    for (ModuleKind kind = MODULE_GATE; kind <= MODULE_UP; kind++)
        for (size_t row = 0; row < back->block->modules[kind].rows; row += width, count++)
            parts[count] =
                (Stretch){kind, row, width, count ? back->batch->up : back->batch->gate, width};
    back->half = &feeding;
    if (!cross_last_matrix(back, error) ||
        (block_has_experts(back->block) &&
         !mixture_backward(back->batch->mixture, back->block, back->batch->normed, back->observer,
                           back->runtime, error)))
        return false;
    if (count > 0)
        return runtime_each_row(back->runtime, back->tokens, activation_row, back, error) &&
               cross_first_matrices(back, parts, count, error);
    memset(back->batch->normed, 0, back->tokens * back->network->width * sizeof(float));
    return runtime_each_row(back->runtime, back->tokens, norm_row, back, error);
}

static bool attend_backward(Return *back, GError **error)
{
    const float *gradients = back->tape->qkv_gradient;
    size_t count = 0;
    Stretch parts[MODULE_VALUE - MODULE_QKV + 1] = {0};
    for (ModuleKind kind = MODULE_QKV; kind <= MODULE_VALUE; kind++) {
        size_t rows = back->block->modules[kind].rows;
        if (rows)
            parts[count++] =
                (Stretch){kind, 0, rows, gradients, attention_qkv_width(back->network)};
        gradients += rows;
    }
    back->half = &attending;
    return cross_last_matrix(back, error) &&
           attention_backward(back->block, back->batch, &back->tape->kept, back->tape->qkv_gradient,
                              back->runtime, error) &&
           cross_first_matrices(back, parts, count, error);
}

bool block_backward(const Block *block, TokenBatch *batch, Tape *tape, float *gradient,
                    const GradientObserver *observer, const Runtime *runtime, GError **error)
{
    Return back = {block, block->network, batch,    batch->sequences * batch->length,
                   tape,  gradient,       observer, runtime,
                   NULL};
    return feed_backward(&back, error) && attend_backward(&back, error);
}
