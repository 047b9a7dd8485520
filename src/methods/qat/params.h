/* A matrix in training. Each code is the rounding of a number that follows the gradient as if
 * there were no rounding, and each line is the nearest that can be stored to one that follows it
 * too. */
#pragma once

#include "nn/backward.h"
#include "quant/matrix/quantized_matrix.h"

typedef struct QatParams QatParams;

/* `weights` holds the lattice's values, with its rows in `places`. All three are borrowed, and the
 * first two change with each step. */
QatParams *qat_params_new(QuantizedMatrix *lattice, Weights *weights, const uint32_t *places,
                          GError **error);
void qat_params_free(QatParams *params);

/* What it takes beside them, for each weight. */
enum { QAT_PARAMS_BYTES = 4 * sizeof(float) + 1 };

/* Adds to the gradient of the next step. */
bool qat_params_see(QatParams *params, const Gradients *gradients, const Runtime *runtime,
                    GError **error);
/* `pace` is 1 at the most. */
bool qat_params_step(QatParams *params, float pace, const Runtime *runtime, GError **error);
/* Gives the lattice back what it began with. */
void qat_params_forget(QatParams *params);
