/* The trainable parameters of one quantized matrix, whose weights are scale * level(code) + min.
 *
 * Each code is the rounding of a real number that follows the gradient as if there were no
 * rounding: the straight-through estimator (Bengio et al. 2013). Each group's scale and min are
 * likewise the nearest storable values to two real numbers. All of them take Adam's steps (Kingma
 * and Ba 2014). */
#pragma once

#include "methods/gptq/matrix.h"

typedef struct QatParams QatParams;

/* `weights` holds the linear's decoded values. Both are borrowed, and change with each step. */
QatParams *qat_params_new(QuantizedLinear *linear, Weights *weights, GError **error);
void qat_params_free(QatParams *params);

/* What it takes beside those, for each weight. */
enum { QAT_PARAMS_BYTES = 4 * sizeof(float) + 1 };

/* Adds dYᵀ X to the weights' gradient for the next step. */
bool qat_params_add_gradient(QatParams *params, const OutputGradients *seen, const Runtime *runtime,
                             GError **error);
/* `lr_scale` multiplies the learning rates, and is 1 at the most. */
bool qat_params_step(QatParams *params, float lr_scale, const Runtime *runtime, GError **error);
/* Gives the matrix back the codes and scales that it began with. */
void qat_params_restore(QatParams *params);
