/* GPTQ for one of the output's matrices W, from the stats of its inputs to its codes:
 *
 *  1. Damp the Hessian H, and factor it (damped_cholesky.h). The paper adds 0.01 mean(diag H) to
 * the diagonal (`percdamp`). Here the diagonal is multiplied by 1 + INPUT_DAMPING instead.
 *  2. Cancel half of the student's drift: W += Cᵀ H⁻¹ / 2, with C as in teacher_student.h.
 *  3. Clamp W to what its type can hold, and round it (solver.h). */
#pragma once

#include "encode/encoder.h"
#include "encode/slices.h"
#include "methods/gptq/solver.h"
#include "methods/gptq/teacher_student.h"
#include "methods/refinement.h"

/* The fewer the tokens for each dimension, the less their correlations can be trusted. */
#define INPUT_DAMPING(dimensions, tokens) (2 * (float)(dimensions) / (float)(tokens))

/* What the matrices of one group share. */
typedef struct {
    const Refinement *refinement;
    Encoder *encoder; /* of the refinement's export */
    const Runtime *runtime;
    GPtrArray *warnings;

    InputStats stats; /* the caller fills them, and then calls gptq_use_stats */
    float damping;
    DampedCholesky cholesky; /* of their Hessian, in the order that the last matrix's type needed */
} GptqQuantizer;

GptqQuantizer gptq_quantizer(const Refinement *refinement, const Runtime *runtime,
                             GPtrArray *warnings);
void gptq_quantizer_clear(GptqQuantizer *quantizer);

/* Finishes the stats, and refuses ones that are not finite. */
bool gptq_use_stats(GptqQuantizer *quantizer, float damping, GError **error);

/* The whole of a tensor. `of_rows` is as in GptqSolver. */
bool gptq_quantize_whole(GptqQuantizer *quantizer, size_t tensor, const DampedCholesky *of_rows,
                         QuantizedMatrix *matrix, GError **error);
/* Some of its rows, straight into the store. */
bool gptq_quantize_slice(GptqQuantizer *quantizer, size_t tensor, Slice slice, GError **error);
/* An embedding or an output layer, a slab of rows at a time, straight into the store. */
bool gptq_quantize_in_slabs(GptqQuantizer *quantizer, size_t tensor, GError **error);

/* A dense matrix of the block at hand, until its codes are stored. */
typedef struct {
    const Node *node;
    size_t tensor;
    /* For each of the network's rows, the output's. Outside GGUF, the rows of queries and keys may
     * lie in another order. */
    uint32_t *output_rows;
    QuantizedMatrix matrix;
} QuantizedLinear;

void quantized_linear_clear(QuantizedLinear *linear);
