/* XᵀX of the inputs X of some matrices. With it, a row's error e costs e·XᵀX·e in the output. */
#pragma once

#include "nn/block.h"

/* For each token and element, with most of the lower triangle skipped. */
#define HESSIAN_OPERATIONS 1.4

/* All zeros is an empty one. */
typedef struct {
    size_t columns;
    float *sums; /* columns by columns */
} Hessian;

/* Forgets what it held. */
bool hessian_start(Hessian *hessian, size_t columns, GError **error);
bool hessian_add(Hessian *hessian, const Inputs *inputs, const Runtime *runtime, GError **error);
/* Until this, only the upper triangle is right. False if the inputs were not all finite. */
bool hessian_finish(Hessian *hessian);
void hessian_clear(Hessian *hessian);

/* Becomes that of the inputs with each column divided by its scale. */
void hessian_divide(Hessian *hessian, const float *scales);

static inline float hessian_diagonal(const Hessian *hessian, size_t column)
{
    return hessian->sums[column * (hessian->columns + 1)];
}
