/* The original model and the one that is being rounded, taken through a block side by side. What
 * they differ by at a tap is what the matrices there can still make up for. */
#pragma once

#include "calib/calibration.h"
#include "methods/hessian.h"
#include "nn/forward.h"

/* Sums over tokens, of the rounded model's inputs X̃ at one tap. All zeros is an empty one. */
typedef struct {
    Covariance covariance;
    /* With `outputs`, X̃ᵀY, where Y would bring the residual to the original's: columns by outputs.
     * Without, X̃ᵀ(X − X̃), for the original's inputs X: columns by columns. NULL for no drift. */
    float *cross;
    size_t outputs;
    size_t tokens;
} Moments;

void moments_clear(Moments *moments);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Moments, moments_clear)
/* X̃ᵀ times what the outputs of some rows of weights lack: columns by rows. They are all of the rows
 * where the moments have `outputs`. */
bool moments_pulls(const Moments *moments, const float *weights, size_t rows, float *pulls,
                   const Runtime *runtime, GError **error);

typedef struct {
    Block block;
    Streams *streams;
    TokenBatch *batch;
} Twin;

/* All zeros is one that has not started. */
typedef struct {
    const Network *network;
    const Runtime *runtime;
    Twin original, rounded;
    size_t counted; /* the sequences that moments are taken over; the others are held out */
    Streams *inputs[STAGES_IN_BLOCK]; /* the rounded model's, at the end of each stage */
} Twins;

/* `embedding` is the rounded model's. */
bool twins_start(Twins *twins, const Calibration *calibration, const View *embedding,
                 size_t counted, GError **error);
void twins_clear(Twins *twins);

/* Both get the block's original weights. The caller then rounds one's, tap after tap. */
bool twins_read_block(Twins *twins, size_t index, GError **error);

/* In place of whatever the moments held. At the end of a stage, this also moves the original on.
 * `token_weights` is NULL, or the squared size of each token's gradient there. */
bool twins_gather(Twins *twins, Tap tap, const float *token_weights, Moments *moments,
                  GError **error);
/* Moves the rounded model on, once the stage's last matrix is rounded. A stage that has only
 * experts is not gathered at, so there it moves both. */
bool twins_end_stage(Twins *twins, Tap tap, GError **error);
