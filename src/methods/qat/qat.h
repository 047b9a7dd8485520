/* Quantization-aware training of one block at a time, as in EfficientQAT (Chen et al. 2024). With
 * the teacher's output y and the student's ŷ, each step takes one sequence and lowers
 *
 *     sum over tokens of (ŷ - y)ᵀ G (ŷ - y) / |y|²
 *
 * where G weights the directions that predictions depend on, and |y|² is what the next norm divides
 * by. The result is kept only if that loss falls on held-out sequences. */
#pragma once

#include "methods/qat/params.h"

typedef struct {
    TeacherStudent *models; /* both have been through the block */
    Activations *entering;  /* the student's residual before the block */
    GArray *linears;        /* of QuantizedLinear: the matrices to train */
    const Hessian *outputs; /* G, or NULL for the identity */
    size_t steps;
    uint64_t work; /* to add to the progress */
} QatBlock;

/* What a step costs, in forward passes of its sequence. */
enum { QAT_STEP_PASSES = 4 };

/* If the held-out loss falls, sets `improved`, and leaves the result in the linears and the
 * student's hidden state. Otherwise those stay as they were. */
bool qat_train_block(const QatBlock *training, bool *improved, GError **error);
