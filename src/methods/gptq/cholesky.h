/* Cholesky's factor of a dense square matrix, and equations in it. All is in float32, and cut into
 * tasks by shape alone. */
#pragma once

#include "nn/runtime.h"

/* An upper triangular matrix, which may be part of a larger one. */
typedef struct {
    const float *values;
    size_t size, stride;
} Cholesky;

/* Replaces a symmetric matrix with the upper triangular U for which it is UᵀU. If there is none,
 * `definite` is false and the values are spoilt. */
bool cholesky_factor(float *values, size_t size, bool *definite, const Runtime *runtime,
                     GError **error);

/* Replaces `sides`, which has the triangle's size in dense rows, with U⁻¹ or U⁻ᵀ times it. */
bool cholesky_solve(Cholesky triangle, bool transposed, float *sides, size_t columns,
                    const Runtime *runtime, GError **error);
