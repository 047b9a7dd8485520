/* A view that takes its source's elements in another order, as PyTorch's as_strided does. */
#pragma once

#include "model/view.h"

/* Element (i, j, ...) of `shape` is the source's element offset + i * steps[0] + j * steps[1] +
 * ..., counted in row-major order. */
typedef struct {
    Shape shape;
    uint64_t steps[SHAPE_MAX_RANK];
    uint64_t offset;
} Strides;

/* A read holds every source row between the first and the last that it needs, so a large tensor
 * must not have its outer axes exchanged. Borrows the source, which holds floats. */
View *view_new_strided(const View *source, const Strides *strides);

/* Moves the last axis to the second place, which takes a convolution's kernel from MLX's layout to
 * PyTorch's. */
View *view_new_channels_first(const View *source);
