/* Error feedback: a matrix is rounded a column at a time, and each column aims to cancel what the
 * errors of those before it do to the outputs. Rows can do the same for one another. */
#pragma once

#include "methods/gptq/damped_cholesky.h"
#include "quant/matrix/quantized_matrix.h"

typedef struct {
    const DampedCholesky *columns; /* of the inputs, in groups of gptq_group_size, or of 1 */
    const DampedCholesky *rows; /* of the outputs' gradients; NULL where each row is on its own */
} GptqSolver;

/* The columns whose line is searched as they are rounded, or 1 where the encoder's lines stay. */
size_t gptq_group_size(const QuantizedMatrix *lattice);
/* The columns that are rounded together, and so must keep their order in the metric. Where that is
 * more than one, its groups must be gptq_group_size's. */
size_t gptq_vector_size(const QuantizedMatrix *lattice);

/* The type's ordinary encoder, on the runtime's threads. */
bool gptq_encode(QuantizedMatrix *lattice, const float *weights, const float *importance,
                 const Runtime *runtime, GError **error);

/* Fills the lattice from weights that its type can hold. */
bool gptq_quantize(const GptqSolver *solver, QuantizedMatrix *lattice, const float *weights,
                   const Runtime *runtime, GError **error);
