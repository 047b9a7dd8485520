/* The original model and the one that is being rounded, taken through a block side by side. What
 * they differ by at a tap is what the matrices there can still make up for. */
#pragma once

#include "calib/calibration.h"
#include "methods/hessian.h"
#include "nn/forward.h"

/* Sums over tokens, of the rounded model's inputs X̃ at one tap. All zeros is an empty one. */
typedef struct {
    Hessian hessian;
    /* With `outputs`, X̃ᵀY, where Y would bring the residual to the original's: columns by outputs.
     * Without, X̃ᵀ(X − X̃), for the original's inputs X: columns by columns. NULL for no drift. */
    float *cross;
    size_t outputs;
    size_t tokens;
} InputStats;

void input_stats_clear(InputStats *stats);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InputStats, input_stats_clear)
/* X̃ᵀ times what the outputs of some rows of weights lack: columns by rows. They are all of the rows
 * where the moments have `outputs`. */
bool input_stats_pulls(const InputStats *stats, const float *weights, size_t rows,
                       float *cross_term, const Runtime *runtime, GError **error);

typedef struct {
    Block block;
    Activations *streams;
    TokenBatch *batch;
} ModelCopy;

/* All zeros is one that has not started. */
typedef struct {
    const Network *network;
    const Runtime *runtime;
    ModelCopy teacher, rounded;
    size_t counted; /* the sequences that moments are taken over; the others are held out */
    Activations *inputs[STAGES_IN_BLOCK]; /* the rounded model's, at the end of each stage */
} TeacherStudent;

/* `embedding` is the rounded model's. */
bool teacher_student_start(TeacherStudent *models, const Calibration *calibration,
                           const View *embedding, size_t counted, GError **error);
void teacher_student_clear(TeacherStudent *models);

/* Both get the block's original weights. The caller then rounds one's, tap after tap. */
bool teacher_student_read_block(TeacherStudent *models, size_t index, GError **error);

/* In place of whatever the moments held. At the end of a stage, this also moves the original on.
 * `token_weights` is NULL, or the squared size of each token's gradient there. */
bool teacher_student_gather(TeacherStudent *models, Tap tap, const float *token_weights,
                            InputStats *stats, GError **error);
/* Moves the rounded model on, once the stage's last matrix is rounded. A stage that has only
 * experts is not gathered at, so there it moves both. */
bool teacher_student_end_stage(TeacherStudent *models, Tap tap, GError **error);
