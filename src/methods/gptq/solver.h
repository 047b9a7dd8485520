/* The core of GPTQ (Frantar et al. 2022): choose a row's quantized weights q to minimize eᵀHe,
 * where e = w - q. With the Cholesky factor H = UᵀU, which is upper triangular,
 *
 *     eᵀHe = |U e|² = sum over i of (U[i][i] e[i] + sum over j > i of U[i][j] e[j])²
 *
 * So the columns are rounded from the last to the first, each to the value that makes its own term
 * least:
 *
 *     q[i] = round(w[i] + sum over j > i of U[i][j] e[j] / U[i][i])
 *
 * This gives the same codes as the paper's updates through H⁻¹, without the inverse; it is Babai's
 * nearest-plane algorithm (Chen et al. 2025), and QuIP's LDLQ (Chee et al. 2023). The order of the
 * columns is the paper's activation order; see damped_cholesky.h. As each group of columns comes
 * up, its scale is searched for again.
 *
 * Given the covariance G = VᵀV of the outputs' gradients, the loss is |V E Uᵀ|², and rows make up
 * for one another in the same way. Rows go in batches from the last to the first. With 1 for a
 * batch and 2 for the finished rows, the batch rounds W₁ + V₁₁⁻¹ V₁₂ E₂ in place of W₁. */
#pragma once

#include "methods/gptq/damped_cholesky.h"
#include "quant/matrix/quantized_matrix.h"

typedef struct {
    const DampedCholesky *columns; /* U, in groups of gptq_group_size, or of 1 */
    const DampedCholesky *rows;    /* V, or NULL where each row is on its own */
} GptqSolver;

/* The columns whose scale is searched as they are rounded, or 1 where the encoder's scales stay. */
size_t gptq_group_size(const QuantizedMatrix *matrix);
/* The columns that a codebook rounds together, and that must therefore keep their order. Where that
 * is more than one, the factor's groups must be gptq_group_size's. */
size_t gptq_vector_size(const QuantizedMatrix *matrix);

/* Fills the matrix from weights that its type can hold.  weights: [rows, columns] */
bool gptq_solve(const GptqSolver *solver, QuantizedMatrix *matrix, const float *weights,
                const Runtime *runtime, GError **error);
