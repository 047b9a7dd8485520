/* Finds the scale of a whole tensor whose weights already lie on a grid: the only scale under
 * PER_TENSOR, or NVFP4's upper one. */
#pragma once

#include "quant/scheme.h"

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
