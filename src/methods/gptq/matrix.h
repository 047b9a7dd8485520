/* One matrix of a layout, from its moments to its codes. */
#pragma once

#include "encode/encoder.h"
#include "encode/slices.h"
#include "methods/gptq/solver.h"
#include "methods/gptq/teacher_student.h"
#include "methods/refinement.h"

/* The fewer the tokens for each dimension, the less their correlations can be trusted. */
#define INPUT_DAMPING(dimensions, tokens) (2 * (float)(dimensions) / (float)(tokens))

/* What the matrices of a search share. */
typedef struct {
    const Refinement *refinement;
    Encoder *encoder; /* of the refinement's export */
    const Runtime *runtime;
    GPtrArray *warnings;

    /* The tap's. */
    const InputStats *stats;
    float damping;
    DampedCholesky columns; /* as the last matrix wanted it */
} GptqMatrices;

/* Finishes the moments, and refuses ones that are not finite. */
bool rounding_take_moments(GptqMatrices *rounding, InputStats *stats, float damping,
                           GError **error);

/* The whole of a layout's tensor. `rows` is as in GptqSolver. */
bool rounding_whole(GptqMatrices *rounding, size_t tensor, const DampedCholesky *rows,
                    QuantizedMatrix *lattice, GError **error);
/* Some of its rows, straight into the notebook. */
bool rounding_of_slice(GptqMatrices *rounding, size_t tensor, Slice slice, GError **error);
/* An embedding or an output layer, a slab at a time, straight into the notebook. */
bool rounding_in_slabs(GptqMatrices *rounding, size_t tensor, GError **error);
