/* A model that pools gives each sequence one vector e: the mean of its last hidden states h, or the
 * first or the last of them. Its quality loss is the cosine distance, which for a small error d is
 *
 *     1 - cos(e, e + d) = |P d|² / (2 |e|²),        P = I - e eᵀ / |e|²
 *
 * The loss here is L = u · P e' / |e| at e' = e, for a vector u of random signs from a fixed seed
 * (Hutchinson 1989). Since E[u uᵀ] = I, the mean square of a gradient of L is the curvature of the
 * cosine distance, as that of loss.h is the curvature of the KL divergence. */
#pragma once

#include "nn/backward.h"

/* One sequence's vector.  hidden: [length, n_embd], pooled: [n_embd] */
void pooling_apply(const Network *network, const float *hidden, size_t length, float *pooled);

/* Embeddings that are not finite are refused as corrupt. */
Loss pooled_loss(void);
