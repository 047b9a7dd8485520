/* Error feedback: a matrix is rounded a column at a time, and each column aims to cancel what the
 * errors of those before it do to the outputs. Rows can do the same for one another. */
#pragma once

#include "methods/gptq/damped_cholesky.h"
#include "quant/matrix/quantized_matrix.h"

typedef struct {
    const Metric *columns; /* of the inputs, in groups of feedback_group, or of 1 */
    const Metric *rows;    /* of the outputs' gradients; NULL where each row is on its own */
} Feedback;

/* The columns whose line is searched as they are rounded, or 1 where the encoder's lines stay. */
size_t feedback_group(const Lattice *lattice);
/* The columns that are rounded together, and so must keep their order in the metric. Where that is
 * more than one, its groups must be feedback_group's. */
size_t feedback_vector(const Lattice *lattice);

/* The type's ordinary encoder, on the runtime's threads. */
bool feedback_encode(Lattice *lattice, const float *weights, const float *importance,
                     const Runtime *runtime, GError **error);

/* Fills the lattice from weights that its type can hold. */
bool feedback_round(const Feedback *feedback, Lattice *lattice, const float *weights,
                    const Runtime *runtime, GError **error);
