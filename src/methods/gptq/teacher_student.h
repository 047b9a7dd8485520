/* The original model (the teacher) and the one that is being quantized (the student), taken through
 * a block side by side.
 *
 * At a group, the teacher's inputs are X and the student's X̃, both [tokens, columns]. Plain GPTQ
 * keeps a matrix W's outputs near X̃Wᵀ. Here they aim at a target Y that also undoes the errors of
 * earlier matrices (GPTAQ, Li et al. 2025; Qronos, Zhang et al. 2025):
 *
 *     Y = what would bring the student's residual to the teacher's, if W adds straight to it;
 *     Y = X Wᵀ otherwise.
 *
 * The least-squares W for that target is W + Cᵀ H⁻¹, with the Hessian H = X̃ᵀX̃ and the cross term
 * C = X̃ᵀ(Y - X̃Wᵀ). Each token's rows of X̃ and Y are first multiplied by the root of its weight w:
 *
 *     r = 1 / (mean(residual²) + epsilon) at a sublayer's last group, and otherwise 1
 *     w = r, or sqrt(r |g|²) given the gradient g of the group's outputs (gradient_stats.h) */
#pragma once

#include "calib/calibration.h"
#include "methods/hessian.h"
#include "nn/forward.h"

/* Sums over the tokens at one group. All zeros is an empty one. */
typedef struct {
    Hessian hessian; /* X̃ᵀX̃ */
    /* With `outputs`, X̃ᵀY: [columns, outputs]. Without, X̃ᵀ(X - X̃): [columns, columns]. NULL where
     * there is no teacher to aim at. */
    float *cross;
    size_t outputs;
    size_t tokens;
} InputStats;

void input_stats_clear(InputStats *stats);
/* C, as [columns, rows], for some rows of W. With `outputs` they must be all of its rows. */
bool input_stats_cross_term(const InputStats *stats, const float *weights, size_t rows,
                            float *cross_term, const Runtime *runtime, GError **error);

/* All zeros is one that has not started. The caller reads each block into both models, and then
 * replaces the student's weights group by group. */
typedef struct {
    ModelRun teacher, student;
    size_t n_train; /* the sequences that sums are taken over; the others are held out */
    /* NULL, or the sublayer's last group, at which the student waits and which the teacher has
     * passed. Otherwise both stand at the start of the sublayer. */
    const LinearGroup *paused_at;
} TeacherStudent;

/* `embedding` is the student's, or NULL for the original. */
bool teacher_student_start(TeacherStudent *models, const Calibration *calibration,
                           const View *embedding, size_t n_train, GError **error);
void teacher_student_clear(TeacherStudent *models);

/* Replaces `stats` with those of a dense group. `token_weights` is NULL, or the squared size of
 * each token's gradient there. */
bool teacher_student_gather(TeacherStudent *models, const LinearGroup *group,
                            const float *token_weights, InputStats *stats, GError **error);
/* Takes both to the end of a sublayer, once its last group is quantized. */
bool teacher_student_end_sublayer(TeacherStudent *models, const LinearGroup *last, GError **error);
/* Gathers the output layer's stats, once both models are through the final norm. */
bool teacher_student_gather_output(TeacherStudent *models, InputStats *stats, GError **error);
