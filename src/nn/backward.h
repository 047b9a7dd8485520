/* The backward pass over a whole network, with a checkpoint of the residual before each block: a
 * block's values are computed again on the way back, so memory follows one block. */
#pragma once

#include "nn/forecast.h"
#include "nn/forward.h"

/* Fills `gradients`, which come as zeros, with dL/d(hidden), where `hidden` is what the output
 * layer multiplies. It adds `work` to the progress's `done`. loss.h has one. */
typedef bool LossGradient(const void *context, const Network *network, const Activations *hidden,
                          Activations *gradients, uint64_t work, const Runtime *runtime,
                          GError **error);

typedef struct {
    LossGradient *gradient;
    const void *context;
    /* NULL, or the same for the drafts of a multi-token head. */
    LossGradient *of_head;
} Loss;

/* Shows the linear nodes of the blocks, from the last to the first. If the observer has see_lookup,
 * it then shows the embedding's lookups, a sequence at a time. Last comes a multi-token head, with
 * the gradients of its own loss, which do not reach the other blocks. */
bool backward_run(const Network *network, const Sequences *sequences, Loss loss,
                  const GradientObserver *observer, const Runtime *runtime, GError **error);

/* What backward_run costs with the loss of loss.h, and how many times it adds block_weights to the
 * progress's `done`. */
Forecast backward_forecast(const Network *network, size_t count, size_t length,
                           const Runtime *runtime);
enum { BACKWARD_PASSES = 3 };
