/* Matrix products, from oneDNN. It never starts threads of its own: a product is cut into tiles by
 * its shape alone, so the result is the same at any thread count. */
#pragma once

#include "nn/runtime.h"

/* A matrix in row-major order. */
typedef struct {
    const float *values;
    size_t stride;   /* between the rows as they lie in memory */
    bool transposed; /* the product takes its transpose */
} Operand;

/* result = left · right, where `left` is rows by depth and `right` is depth by columns, each after
 * any transposing. X Wᵀ has a transposed right; Xᵀ X has a transposed left. */
typedef struct {
    size_t rows, depth, columns;
    Operand left, right;
    float *result;
    size_t stride;   /* of the result */
    bool accumulate; /* add to the result instead of replacing it */
} Matmul;

/* Sums are in float32. Operands are rounded to BF16 where matmul_uses_bf16 says so, unless the
 * product has at most 128 rows. */
bool matmul(const Runtime *runtime, const Matmul *product, GError **error);

/* In float32 on the calling thread, for work that is already spread over threads. */
bool matmul_here(const Matmul *product, GError **error);

bool matmul_uses_bf16(const Runtime *runtime);
