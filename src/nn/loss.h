/* The loss that a backward pass starts from: the cross-entropy of labels that the model itself
 * draws. Logits exist for a slab of the vocabulary and one sequence at a time. */
#pragma once

#include "nn/backward.h"

typedef struct {
    uint32_t token;
    double log_total; /* of the exponentials of all the logits */
} Label;

/* One for each token of finished streams, but for each sequence's first `unscored`, which stay 0.
 * The seed is fixed. Both functions add `work` to the progress's `done`. Freed with g_free. */
Label *loss_draw_labels(const Network *network, const Activations *hidden, size_t unscored,
                        uint64_t work, const Runtime *runtime, GError **error);

/* The gradient of the finished streams. It calls the observer's see_output. */
Activations *loss_gradient(const Network *network, const Activations *hidden, const Label *labels,
                           const GradientObserver *observer, uint64_t work, const Runtime *runtime,
                           GError **error);

/* What either takes beside the streams. */
uint64_t loss_bytes(const Network *network, size_t length);
