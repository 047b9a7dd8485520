/* Keeps the grid that weights already lie on, after QAT or an earlier quantization. The ordinary
 * encoders' searches would miss its exact scale, and add an error where none is needed. */
#pragma once

#include "quant/matrix/quantized_matrix.h"

/* GGUF's blocks. */

/* The first of these rows that lies on the type's grid, or `rows`. */
size_t keep_blocks_find_row(const Type *type, const float *weights, size_t rows, size_t columns);

/* Corrects some rows that the ordinary encoder has filled. The weights and the scales are without
 * any tensor's scale. */
void keep_blocks(QuantizedMatrix *matrix, size_t first_row, size_t rows, const float *weights);

/* The groups of a scaled type. */

/* Corrects a span that the ordinary encoder has filled. A range other than RANGE_MSE names a
 * formula for the scales, and is left to it. */
void keep_groups(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);

/* The weights that are judged together: a row, or a span unit where groups cross rows. */
static inline size_t keep_groups_unit(const QuantScheme *scheme, size_t columns)
{
    return scheme->granularity == PER_TILE ? columns : scheme_span_unit(scheme, columns);
}

/* A whole tensor's scale: the only one under PER_TENSOR, or NVFP4's upper one. */

enum { TENSOR_GRID_WEIGHTS = 1024 };

/* All zeros is an empty one. */
typedef struct {
    /* NVFP4: the first groups that are not zeros. Otherwise a hash table of the values other than
     * zero, until there are more than a byte can code. */
    float weights[TENSOR_GRID_WEIGHTS];
    size_t count;
    uint64_t seen;
    bool has_zero;
} TensorGrid;

/* Takes whole groups. */
void tensor_grid_add(TensorGrid *seen, const QuantScheme *scheme, const float *weights,
                     size_t count);

/* Sets the scale and offset if there is a grid. For NVFP4 `shared` comes with the ordinary scale,
 * which is at most doubled. */
bool tensor_grid_finish(const TensorGrid *seen, const QuantScheme *scheme, SharedScales *shared);
