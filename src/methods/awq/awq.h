/* Activation-aware weight quantization (Lin et al. 2023, "AWQ"). A rounding error costs more in a
 * column whose activations are large. So for each group of matrices that share an input:
 *
 *  1. the Hessian of the input is measured on the unquantized model;
 *  2. columns are scaled up before rounding, and the input scaled down to match (scales.h
 *     and folds.h);
 *  3. the extremes of each group of weights are clipped (clipping.h).
 *
 * The results are views, which the ordinary encoders round. These functions fill a row of Method.
 */
#pragma once

#include "calib/calibration.h"
#include "methods/refinement.h"

void *awq_prepare(Refinement *refinement);
void awq_free(void *state);
unsigned awq_add_cost(const void *state, const Calibration *calibration, Forecast *forecast);
bool awq_run(void *state, const Calibration *calibration, GPtrArray *warnings, GError **error);
