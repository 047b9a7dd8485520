/* Gives GGUF's blocks the grid that their weights already lie on. */
#pragma once

#include "quant/matrix/quantized_matrix.h"

/* The first of these rows that lies on the type's grid, or `rows`. */
size_t keep_blocks_find_row(const Type *type, const float *weights, size_t rows, size_t columns);

/* Corrects some rows that the ordinary encoder has filled. The weights and the steps are without
 * any tensor's scale. */
void keep_blocks(QuantizedMatrix *matrix, size_t first_row, size_t rows, const float *weights);
