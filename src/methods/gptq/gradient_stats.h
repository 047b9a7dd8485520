/* What a backward pass knows that a block cannot see: how much each token counts at each tap, and
 * which mixtures of a matrix's outputs the predictions depend on. */
#pragma once

#include "calib/calibration.h"
#include "methods/hessian.h"

typedef struct Guide Guide;

/* Adds what guide_measure costs. It makes BACKWARD_PASSES passes. */
void guide_add_cost(const Calibration *calibration, Forecast *forecast);

Guide *guide_measure(const Calibration *calibration, GError **error);
void guide_free(Guide *guide);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Guide, guide_free)

/* The squared size of every token's gradient at a tap of a block, in a unit of its own. */
bool guide_read_tokens(const Guide *guide, size_t block, Tap tap, float *weights, GError **error);

/* The covariance of a matrix's outputs' gradients, in place of whatever it held, with its rows and
 * columns moved to `places` unless that is NULL. */
bool guide_read_rows(const Guide *guide, size_t block, ModuleKind kind, const uint32_t *places,
                     Covariance *covariance, GError **error);

/* The most outputs of such a matrix whose covariance is measured together. */
size_t guide_band(const Guide *guide, size_t block, ModuleKind kind);

/* Adds what an error in a row of the embedding costs as an input and, if it is tied, as an output.
 */
void guide_add_embedding(const Guide *guide, bool tied, Covariance *covariance);
