/* What a backward pass knows that a block cannot see: how much each token counts at each tap, and
 * which mixtures of a matrix's outputs the predictions depend on. */
#pragma once

#include "calib/calibration.h"
#include "methods/hessian.h"

typedef struct GradientStats GradientStats;

/* Adds what gradient_stats_measure costs. It makes BACKWARD_PASSES passes. */
void gradient_stats_add_cost(const Calibration *calibration, Forecast *forecast);

GradientStats *gradient_stats_measure(const Calibration *calibration, GError **error);
void gradient_stats_free(GradientStats *guide);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GradientStats, gradient_stats_free)

/* The squared size of every token's gradient at a tap of a block, in a unit of its own. */
bool gradient_stats_read_tokens(const GradientStats *guide, size_t block, Tap tap, float *weights,
                                GError **error);

/* The covariance of a matrix's outputs' gradients, in place of whatever it held, with its rows and
 * columns moved to `places` unless that is NULL. */
bool gradient_stats_read_rows(const GradientStats *guide, size_t block, ModuleKind kind,
                              const uint32_t *places, Hessian *hessian, GError **error);

/* The most outputs of such a matrix whose covariance is measured together. */
size_t gradient_stats_band(const GradientStats *guide, size_t block, ModuleKind kind);

/* Adds what an error in a row of the embedding costs as an input and, if it is tied, as an output.
 */
void gradient_stats_add_embedding(const GradientStats *guide, bool tied, Hessian *hessian);
