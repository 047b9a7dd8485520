/* Importance matrices, as llama.cpp's llama-imatrix makes them. For a matrix W [rows, columns] with
 * inputs x [columns], the importance is the diagonal of GPTQ's Hessian:
 *
 *     importance[j] = mean over the tokens of x[j]²
 *
 * If the inputs are uncorrelated, the mean of |(W - Q) x|² is sum of importance[j] (W - Q)[i, j]²,
 * which is what an encoder then minimizes. Each expert has importances of its own. */
#pragma once

#include "calib/calibration.h"
#include "container/imatrix.h"

/* Runs the model, and returns a file as llama-imatrix writes it. */
GBytes *imatrix_compute(const Calibration *calibration, GError **error);

/* The same from the cache, where it is put first if need be. */
Imatrix *imatrix_compute_cached(const Calibration *calibration, GPtrArray *warnings,
                                GError **error);

/* How much of an export's quantizable tensors an importance matrix covers. */
typedef struct {
    size_t tensors, covered;
    uint64_t columns, silent;    /* of the covered ones; a silent column's input was always 0 */
    uint64_t experts, unreached; /* the matrices in stacks, and those that no token came to */
} ImatrixCoverage;

bool imatrix_coverage(const Imatrix *imatrix, const Export *export, ImatrixCoverage *coverage,
                      GError **error);
