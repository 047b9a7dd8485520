#include "nn/mixture_backward.h"

#include "nn/expert_products.h"
#include "nn/kernels/row_kernels.h"

#include <string.h>

static bool show(const GradientObserver *observer, ExpertGradients shown, GError **error)
{
    return !observer || !observer->see_experts ||
           observer->see_experts(observer->context, &shown, error);
}

/* A visit's slopes have its share in them. So their product with its activations is the share times
 * the share's own gradient, which is what the softmax's way back needs. */
static void find_score_gradients(const void *context, size_t token)
{
    const Mixture *mixture = context;
    const Network *network = mixture->network;
    const uint32_t *visits = mixture->visits + token * network->experts_used;
    size_t width = network->expert_width;
    float *scores = mixture->scores + token * network->experts, total = 0;
    memset(scores, 0, network->experts * sizeof *scores);
    for (size_t i = 0; i < network->experts_used; i++)
        total += scores[mixture_expert_of(mixture, visits[i])] = row_kernels()->dot(
            mixture->slopes + visits[i] * width, mixture->active + visits[i] * width, width);
    for (size_t i = 0; i < network->experts_used; i++)
        scores[mixture_expert_of(mixture, visits[i])] -= mixture->chances[visits[i]] * total;
}

static void activation_row(const void *context, size_t visit)
{
    const Mixture *mixture = context;
    size_t width = mixture->network->expert_width, place = visit * width;
    row_kernels()->activate_back(mixture->gate + place, mixture->up + place, width,
                                 mixture->network->activation == ACTIVATION_GELU,
                                 mixture->slopes + place);
}

static bool cross_down(const Mixture *mixture, const Block *block, const float *gradient,
                       const GradientObserver *observer, const Runtime *runtime, GError **error)
{
    return mixture_scatter(mixture, gradient, true, runtime, error) &&
           show(observer,
                (ExpertGradients){block, MODULE_EXPERT_DOWN, mixture, mixture->active,
                                  mixture->wide},
                error) &&
           experts_multiply_back(mixture, &block->modules[MODULE_EXPERT_DOWN], mixture->wide,
                                 mixture->slopes, false, runtime, error);
}

static bool cross_gate_and_up(const Mixture *mixture, const Block *block,
                              const GradientObserver *observer, const Runtime *runtime,
                              GError **error)
{
    return mixture_scatter(mixture, mixture->inputs, false, runtime, error) &&
           show(observer,
                (ExpertGradients){block, MODULE_EXPERT_GATE, mixture, mixture->wide,
                                  mixture->slopes},
                error) &&
           show(observer,
                (ExpertGradients){block, MODULE_EXPERT_UP, mixture, mixture->wide, mixture->up},
                error) &&
           experts_multiply_back(mixture, &block->modules[MODULE_EXPERT_GATE], mixture->slopes,
                                 mixture->wide, false, runtime, error) &&
           experts_multiply_back(mixture, &block->modules[MODULE_EXPERT_UP], mixture->up,
                                 mixture->wide, true, runtime, error);
}

static bool cross_router(const Mixture *mixture, const Block *block, const Runtime *runtime,
                         GError **error)
{
    float *routed = mixture_routed(mixture, block);
    if (routed != mixture->inputs)
        memset(mixture->inputs, 0, mixture->tokens * block->network->width * sizeof(float));
    return weights_multiply_back(&block->modules[MODULE_ROUTER], mixture->scores,
                                 block->network->experts, mixture->tokens, routed, false, runtime,
                                 error);
}

bool mixture_backward(Mixture *mixture, const Block *block, const float *gradient,
                      const GradientObserver *observer, const Runtime *runtime, GError **error)
{
    return cross_down(mixture, block, gradient, observer, runtime, error) &&
           runtime_each_row(runtime, mixture->tokens, find_score_gradients, mixture, error) &&
           runtime_each_row(runtime, mixture_visit_count(mixture), activation_row, mixture,
                            error) &&
           cross_gate_and_up(mixture, block, observer, runtime, error) &&
           cross_router(mixture, block, runtime, error) &&
           mixture_gather(mixture, mixture->inputs, false, runtime, error);
}
