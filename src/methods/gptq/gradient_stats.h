/* What a backward pass knows that one block cannot see. For a matrix with inputs x and gradients g
 * of its outputs, errors E in the weights raise the KL divergence by about the mean of (gᵀEx)² / 2.
 * GPTQ takes that for the Kronecker product tr(G E H Eᵀ), as YAQA does (Tseng et al. 2025), where
 *
 *     H = sum of w x xᵀ, in which a token's weight w grows with |g| (after GuidedQuant, Kim et al.
 *         2025, which takes |g|²);
 *     G = sum of (|x| / |g|) g gᵀ, the covariance of the outputs' gradients.
 *
 * This measures the tokens' weights and G, for the loss of nn/loss.h, and keeps them on disk. */
#pragma once

#include "calib/calibration.h"
#include "methods/hessian.h"

typedef struct GradientStats GradientStats;

/* Adds what gradient_stats_measure costs. It makes BACKWARD_PASSES passes. */
void gradient_stats_add_cost(const Calibration *calibration, Forecast *forecast);

GradientStats *gradient_stats_measure(const Calibration *calibration, GError **error);
void gradient_stats_free(GradientStats *stats);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GradientStats, gradient_stats_free)

/* Every token's |g|² at a dense group, in a unit of the group's own. */
bool gradient_stats_read_token_weights(const GradientStats *stats, const LinearGroup *group,
                                       float *weights, GError **error);

/* Replaces `covariance` with a dense matrix's G, whose rows and columns are moved to `output_rows`
 * unless that is NULL. */
bool gradient_stats_read_covariance(const GradientStats *stats, const Node *linear,
                                    const uint32_t *output_rows, Hessian *covariance,
                                    GError **error);

/* G is block diagonal, in bands of this many outputs, so that time and disk follow the number of
 * weights. */
size_t gradient_stats_band(const Node *linear);

/* Adds what an error in a row of the embedding costs as an input and, if it is tied, as an output.
 */
void gradient_stats_add_embedding(const GradientStats *stats, bool tied, Hessian *hessian);
