#include "nn/mixture.h"

#include "nn/expert_products.h"
#include "nn/kernels/row_kernels.h"

#include <string.h>

enum { INNER_ARRAYS = 4 };

static uint64_t token_floats(const Network *network)
{
    return 3 * network->width + network->experts +
           network->experts_used * (2 + network->width + INNER_ARRAYS * network->expert_width);
}

uint64_t mixture_token_bytes(const Network *network)
{
    return network->experts ? token_floats(network) * sizeof(float) : 0;
}

Mixture *mixture_new(const Network *network, size_t tokens, GError **error)
{
    float *rows = runtime_floats(tokens * token_floats(network), error);
    if (!rows)
        return NULL;
    size_t visits = tokens * network->experts_used, inner = visits * network->expert_width;
    Mixture *mixture = g_new(Mixture, 1);
    *mixture = (Mixture){.network = network,
                         .starts = g_new0(uint64_t, network->experts + 1),
                         .visitors = g_new(uint32_t, visits),
                         .visits = g_new(uint32_t, visits),
                         .inputs = rows,
                         .wide = rows + tokens * network->width};
    mixture->gate = mixture->wide + visits * network->width;
    mixture->up = mixture->gate + inner;
    mixture->active = mixture->up + inner;
    mixture->slopes = mixture->active + inner;
    mixture->scores = mixture->slopes + inner;
    mixture->shares = mixture->scores + tokens * network->experts;
    mixture->chances = mixture->shares + visits;
    mixture->routed = mixture->chances + visits;
    mixture->outputs = mixture->routed + tokens * network->width;
    return mixture;
}

void mixture_free(Mixture *mixture)
{
    if (!mixture)
        return;
    g_free(mixture->starts);
    g_free(mixture->visitors);
    g_free(mixture->visits);
    g_free(mixture->inputs);
    g_free(mixture);
}

size_t mixture_run_end(const Mixture *mixture, size_t expert, size_t first)
{
    size_t end = first, limit = (mixture->visitors[first] / mixture->length + 1) * mixture->length;
    while (end < mixture->starts[expert + 1] && mixture->visitors[end] < limit)
        end++;
    return end;
}

/* Until sort_visits, leaves the token's experts in the place of its visits, the best first, and
 * their shares at the start of its scores. */
static void choose_experts(const void *context, size_t token)
{
    const Mixture *mixture = context;
    size_t experts = mixture->network->experts, used = mixture->network->experts_used, count = 0;
    float *scores = mixture->scores + token * experts;
    uint32_t *chosen = mixture->visits + token * used;
    for (uint32_t expert = 0; expert < experts; expert++) {
        float score = scores[expert];
        size_t place = count;
        for (; place > 0 && score > scores[place - 1]; place--) {
            if (place < used) {
                scores[place] = scores[place - 1];
                chosen[place] = chosen[place - 1];
            }
        }
        if (place < used) {
            scores[place] = score;
            chosen[place] = expert;
        }
        count = MIN(count + 1, used);
    }
    row_kernels()->softmax(scores, used, 1, 0);
}

static void sort_visits(Mixture *mixture, const float *scales)
{
    size_t experts = mixture->network->experts, used = mixture->network->experts_used;
    g_autofree size_t *next = g_new0(size_t, experts);
    for (size_t i = 0; i < mixture_visit_count(mixture); i++)
        next[mixture->visits[i]]++;
    for (size_t expert = 0; expert < experts; expert++) {
        mixture->starts[expert + 1] = mixture->starts[expert] + next[expert];
        next[expert] = mixture->starts[expert];
    }
    for (size_t token = 0; token < mixture->tokens; token++) {
        for (size_t i = 0; i < used; i++) {
            size_t expert = mixture->visits[token * used + i], visit = next[expert]++;
            mixture->visits[token * used + i] = (uint32_t)visit;
            mixture->visitors[visit] = (uint32_t)token;
            mixture->chances[visit] = mixture->scores[token * experts + i];
            mixture->shares[visit] = mixture->chances[visit] * (scales ? scales[expert] : 1);
        }
    }
}

static bool find_inputs(const Block *block, const TokenBatch *batch, const Runtime *runtime,
                        GError **error)
{
    const Network *network = block->network;
    const Mixture *mixture = batch->mixture;
    size_t count = mixture->tokens * network->width;
    if (!block->modules[MODULE_ROUTER_NORM].tensor) {
        memcpy(mixture->inputs, batch->normed, count * sizeof(float));
        return true;
    }
    if (!weights_normalise_rows(&block->modules[MODULE_EXPERT_NORM], network, batch->residual,
                                mixture->tokens, mixture->inputs, runtime, error) ||
        !weights_normalise_rows(&block->modules[MODULE_ROUTER_NORM], network, batch->residual,
                                mixture->tokens, mixture->routed, runtime, error))
        return false;
    row_kernels()->scale(mixture->routed, count, mixture_router_scale(network));
    return true;
}

bool mixture_route(const Block *block, const TokenBatch *batch, const Runtime *runtime,
                   GError **error)
{
    /* Close scores would change places in BF16. */
    Runtime exact = *runtime;
    exact.float32 = true;
    Mixture *mixture = batch->mixture;
    mixture->tokens = batch->sequences * batch->length;
    mixture->length = batch->length;
    if (!find_inputs(block, batch, runtime, error) ||
        !weights_multiply(&block->modules[MODULE_ROUTER], mixture_routed(mixture, block),
                          mixture->tokens, mixture->scores, block->network->experts, &exact,
                          error) ||
        !runtime_each_row(runtime, mixture->tokens, choose_experts, mixture, error))
        return false;
    sort_visits(mixture, block->modules[MODULE_EXPERT_SCALE].values);
    return true;
}

typedef struct {
    const Mixture *mixture;
    const float *from;
    float *to;
    bool weighed;
} Transfer;

static void scatter_row(const void *context, size_t visit)
{
    const Transfer *transfer = context;
    const Mixture *mixture = transfer->mixture;
    size_t width = mixture->network->width;
    float *row = transfer->to + visit * width;
    memcpy(row, transfer->from + mixture->visitors[visit] * width, width * sizeof *row);
    if (transfer->weighed)
        row_kernels()->scale(row, width, mixture->shares[visit]);
}

bool mixture_scatter(const Mixture *mixture, const float *rows, bool weighed,
                     const Runtime *runtime, GError **error)
{
    return runtime_each_row(runtime, mixture_visit_count(mixture), scatter_row,
                            &(Transfer){mixture, rows, mixture->wide, weighed}, error);
}

static void gather_row(const void *context, size_t token)
{
    const Transfer *transfer = context;
    const Mixture *mixture = transfer->mixture;
    size_t width = mixture->network->width, used = mixture->network->experts_used;
    for (size_t i = 0; i < used; i++) {
        size_t visit = mixture->visits[token * used + i];
        row_kernels()->add(transfer->to + token * width, transfer->from + visit * width,
                           transfer->weighed ? mixture->shares[visit] : 1, width);
    }
}

bool mixture_gather(const Mixture *mixture, float *rows, bool weighed, const Runtime *runtime,
                    GError **error)
{
    return runtime_each_row(runtime, mixture->tokens, gather_row,
                            &(Transfer){mixture, mixture->wide, rows, weighed}, error);
}

static void activate_row(const void *context, size_t visit)
{
    const Mixture *mixture = context;
    size_t width = mixture->network->expert_width, place = visit * width;
    memcpy(mixture->active + place, mixture->gate + place, width * sizeof(float));
    row_kernels()->activate(mixture->active + place, mixture->up + place, width,
                            mixture->network->activation == ACTIVATION_GELU);
}

bool mixture_expand(Mixture *mixture, const Block *block, const Runtime *runtime, GError **error)
{
    return mixture_scatter(mixture, mixture->inputs, false, runtime, error) &&
           experts_multiply(mixture, &block->modules[MODULE_EXPERT_GATE], mixture->wide,
                            mixture->gate, runtime, error) &&
           experts_multiply(mixture, &block->modules[MODULE_EXPERT_UP], mixture->wide, mixture->up,
                            runtime, error) &&
           runtime_each_row(runtime, mixture_visit_count(mixture), activate_row, mixture, error);
}

bool mixture_contract(Mixture *mixture, const Block *block, float *outputs, const Runtime *runtime,
                      GError **error)
{
    return experts_multiply(mixture, &block->modules[MODULE_EXPERT_DOWN], mixture->active,
                            mixture->wide, runtime, error) &&
           mixture_gather(mixture, outputs, true, runtime, error);
}
