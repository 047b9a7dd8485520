/* A batch back through a mixture of experts. The choice of experts counts as fixed, and their
 * shares do not. */
#pragma once

#include "nn/backward.h"
#include "nn/mixture.h"

/* Follows mixture_expand, once. `gradient` is that of the outputs, and the mixture's `inputs`
 * become their own, through the experts and the router. `observer` may be NULL. */
bool mixture_backward(Mixture *mixture, const Block *block, const float *gradient,
                      const GradientObserver *observer, const Runtime *runtime, GError **error);
