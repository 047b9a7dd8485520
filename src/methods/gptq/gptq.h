/* Sequential GPTQ (Frantar et al. 2022), and the methods built on it. These functions fill rows of
 * Method.
 *
 * Two copies of the model go through the blocks side by side: the teacher keeps the original
 * weights, and the student gets each matrix as it is quantized. For each group of matrices that
 * share an input, in the order that the model computes them:
 *
 *  1. Both run up to the group. That gives the Hessian H = Σ w x̃ x̃ᵀ of the student's inputs x̃,
 *     with a weight w for each token, and the student's drift from the teacher (teacher_student.h).
 *  2. Each matrix W is moved to cancel some of that drift (matrix.h).
 *  3. W is rounded a column at a time, so as to minimize the sum of eᵀHe over its rows' errors e
 *     (solver.h).
 *
 * `best` first makes a backward pass, whose gradients weight the tokens in H and let rows make up
 * for one another (gradient_stats.h). `qat` also trains each block afterwards (qat/qat.h). Experts
 * are quantized one at a time, on the tokens that are routed to them (routed.h). */
#pragma once

#include "calib/calibration.h"
#include "methods/refinement.h"

/* The state is the refinement itself. */
void *gptq_prepare(Refinement *refinement);
unsigned gptq_add_cost(const void *state, const Calibration *calibration, Forecast *forecast);
bool gptq_run(void *state, const Calibration *calibration, GPtrArray *warnings, GError **error);
