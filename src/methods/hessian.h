/* XᵀX of the inputs X of some matrices. With it, a row's error e costs e·XᵀX·e in the output. */
#pragma once

#include "nn/block.h"

/* For each token and element, with most of the lower triangle skipped. */
#define COVARIANCE_OPERATIONS 1.4

/* All zeros is an empty one. */
typedef struct {
    size_t columns;
    float *sums; /* columns by columns */
} Covariance;

/* Forgets what it held. */
bool covariance_start(Covariance *covariance, size_t columns, GError **error);
bool covariance_add(Covariance *covariance, const Inputs *inputs, const Runtime *runtime,
                    GError **error);
/* Until this, only the upper triangle is right. False if the inputs were not all finite. */
bool covariance_finish(Covariance *covariance);
void covariance_clear(Covariance *covariance);

/* Becomes that of the inputs with each column divided by its scale. */
void covariance_divide(Covariance *covariance, const float *scales);

static inline float covariance_energy(const Covariance *covariance, size_t column)
{
    return covariance->sums[column * (covariance->columns + 1)];
}
