/* A lattice of a codebook type. Each weight has a code of its own, as in codebook.h, but only those
 * that make one of the codebook's vectors can be packed. */
#pragma once

#include "quant/matrix/matrix_kernels.h"

/* It has no `round`, since a vector's columns cannot be rounded apart. */
extern const MatrixKernels codebook_matrix;
