/* A matrix in training. Each code is the rounding of a number that follows the gradient as if
 * there were no rounding, and each line is the nearest that can be stored to one that follows it
 * too. */
#pragma once

#include "nn/backward.h"
#include "quant/matrix/quantized_matrix.h"

typedef struct Pupil Pupil;

/* `weights` holds the lattice's values, with its rows in `places`. All three are borrowed, and the
 * first two change with each step. */
Pupil *pupil_new(Lattice *lattice, Weights *weights, const uint32_t *places, GError **error);
void pupil_free(Pupil *pupil);

/* What it takes beside them, for each weight. */
enum { PUPIL_BYTES = 4 * sizeof(float) + 1 };

/* Adds to the gradient of the next step. */
bool pupil_see(Pupil *pupil, const Gradients *gradients, const Runtime *runtime, GError **error);
/* `pace` is 1 at the most. */
bool pupil_step(Pupil *pupil, float pace, const Runtime *runtime, GError **error);
/* Gives the lattice back what it began with. */
void pupil_forget(Pupil *pupil);
