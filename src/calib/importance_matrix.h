/* Importance matrices, as llama.cpp's llama-imatrix makes them. For a matrix with inputs x, column
 * j has the importance mean(x[j]²) over the tokens: the diagonal of GPTQ's Hessian. An encoder
 * weights each squared error by it. Each expert has importances of its own. */
#pragma once

#include "calib/calibration.h"
#include "container/imatrix.h"

/* Runs the model, and returns a file as llama-imatrix writes it. */
GBytes *imatrix_compute(const Calibration *calibration, GError **error);

/* The same from the cache, where it is put first if need be. */
Imatrix *imatrix_compute_cached(const Calibration *calibration, GPtrArray *warnings,
                                GError **error);

/* What a matrix says about an export's tensors that can be quantized. */
typedef struct {
    size_t tensors, covered;
    uint64_t columns, silent;    /* of the covered ones; a silent column's input was always 0 */
    uint64_t experts, unreached; /* the matrices in stacks, and those that no token came to */
} ImatrixCoverage;

bool imatrix_coverage(const Imatrix *imatrix, const Export *export, ImatrixCoverage *coverage,
                      GError **error);
