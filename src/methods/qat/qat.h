/* Quantization-aware training of one block, against what the original model makes of the same
 * tokens. */
#pragma once

#include "methods/gptq/teacher_student.h"
#include "methods/qat/params.h"

typedef struct {
    /* Both have been through the block. Their held-out sequences judge the result. */
    TeacherStudent *models;
    const Activations *entering; /* the rounded model's, before the block */
    QuantizedMatrix *lattices;   /* by module; an empty one for each that is not trained */
    uint32_t *const *row_places; /* likewise; see qat_params_new */
    /* NULL, or the covariance of the gradients of the block's outputs, to weigh the error by. */
    const Hessian *outputs;
    size_t steps;  /* of one sequence each */
    uint64_t work; /* to add to the progress */
} QatBlock;

/* What a step costs, in forward passes of its sequence. */
enum { STEP_PASSES = 4 };

/* If the held-out error falls, says so, and leaves the result in the lattices and the rounded
 * model's streams. Otherwise those stay as they were. */
bool qat_train_block(const QatBlock *training, bool *kept, GError **error);
