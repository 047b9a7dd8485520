/* A tensor's final codes and scales, in the refinement's store, for the job to write in place of
 * the encoder's. */
#pragma once

#include "methods/refinement.h"
#include "quant/matrix/quantized_matrix.h"

/* Reserves room, and gives the tensor its `codes`, if it is quantized anew and has none yet. Here
 * and below it may be NO_TENSOR. */
void precomputed_codes_reserve(Refinement *refinement, size_t tensor);

static inline bool precomputed_codes_exist(const Refinement *refinement, size_t tensor)
{
    return tensor != NO_TENSOR && refinement->export.tensors[tensor].codes;
}

/* The matrix holds the tensor's rows from `first_row` on. */
bool precomputed_codes_write(const Refinement *refinement, size_t tensor, size_t first_row,
                             QuantizedMatrix *matrix, GError **error);
