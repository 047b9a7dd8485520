/* The Hessian H = XᵀX of a matrix's inputs X: [tokens, columns]. An error e in one of the matrix's
 * rows then costs eᵀHe in the squared error of the outputs (up to a factor of 2, it is that error's
 * second derivative). The same sums serve as the covariance of gradients. */
#pragma once

#include "nn/runtime.h"

/* For each token and element, with most of the lower triangle skipped. */
#define HESSIAN_OPERATIONS 1.4

/* All zeros is an empty one. */
typedef struct {
    size_t columns;
    float *sums; /* [columns, columns] */
} Hessian;

/* Forgets what it held. */
bool hessian_start(Hessian *hessian, size_t columns, GError **error);
/* x: [tokens, columns] */
bool hessian_add(Hessian *hessian, const float *x, size_t tokens, const Runtime *runtime,
                 GError **error);
/* Until this, only the upper triangle is right. False if the inputs were not all finite. */
bool hessian_finish(Hessian *hessian);
void hessian_clear(Hessian *hessian);

/* Becomes that of the inputs with each column divided by its scale. */
void hessian_divide(Hessian *hessian, const float *scales);

static inline float hessian_diagonal(const Hessian *hessian, size_t column)
{
    return hessian->sums[column * (hessian->columns + 1)];
}
