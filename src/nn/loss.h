/* The summed cross-entropy of labels y that are sampled from the model's own predictions p, from a
 * fixed seed:
 *
 *     L = -sum over tokens of log p(y),   dL/d(logits) = p - onehot(y)
 *
 * The mean square of a gradient of this loss is the Fisher information, which is the curvature of
 * the KL divergence (Martens 2020, "New insights and perspectives on the natural gradient method").
 * Predictions that are not finite are refused as corrupt. */
#pragma once

#include "nn/backward.h"
#include "nn/logits.h"

typedef struct {
    size_t unscored; /* tokens at the start of each sequence whose predictions the loss omits */
    /* NULL, or is shown every slab, with probabilities in the place of its logits. `slopes` is
     * NULL, or like them holds the derivatives of the logits' scale and cap. */
    bool (*see_output)(void *context, const LogitsSlab *slab, const float *slopes, GError **error);
    void *context;
} SampledLoss;

typedef struct {
    uint32_t token;
    double log_sum; /* of the exponentials of all the logits */
} SampledLabel;

/* The loss's labels, as a new array with one for each token. Those of unscored tokens are 0. */
SampledLabel *sampled_labels(const Network *network, const Activations *hidden, size_t unscored,
                             uint64_t work, const Runtime *runtime, GError **error);

/* The options must outlive the result. */
Loss sampled_loss(const SampledLoss *options);
/* The same, or for a network that pools the loss of pooling.h, which takes no options. */
Loss network_loss(const Network *network, const SampledLoss *options);
