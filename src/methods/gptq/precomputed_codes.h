/* A tensor's final codes and scales, in the notebook, for the job to write in place of the
 * encoder's. */
#pragma once

#include "methods/refinement.h"
#include "quant/matrix/quantized_matrix.h"

/* Reserves room for a tensor whose type a lattice serves, and gives the tensor its `codes`. */
void precomputed_codes_reserve(Refinement *refinement, size_t tensor);

/* The lattice holds the tensor's rows from `first_row` on. */
bool precomputed_codes_write(const Refinement *refinement, size_t tensor, size_t first_row,
                             QuantizedMatrix *lattice, GError **error);
