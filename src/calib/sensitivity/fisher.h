/* Step 1 of sensitivity.h: the diagonal of the Fisher information, on a sample of each matrix's
 * rows. To second order, errors e in the weights raise the KL divergence by
 *
 *     1/2 * sum over weights of F[w] e[w]²,        F[w] = E[(dL/dw)²]
 *
 * where L is the loss of nn/loss.h (Martens 2020; SqueezeLLM, Kim et al. 2023). It is the gradient
 * of a whole sequence that is squared, and not each token's: through attention, what an error does
 * to many tokens adds up or cancels. */
#pragma once

#include "calib/calibration.h"

/* Rows that stand for a matrix, or for one of its uses. Their cost, in nats for each token, is the
 * sum over their weights of curvature * error². */
typedef struct {
    const ExportTensor *tensor;
    size_t expert;      /* in a stack of experts, a sample is of one, and counts its rows from 0 */
    size_t expert_rows; /* of that expert; 0 outside a stack */
    size_t count, columns;
    uint64_t *rows;             /* in rising order */
    float *multiplicity;        /* of each row: 1 / the probability that it is picked */
    float *weights, *curvature; /* [count, columns]; curvature = multiplicity * F / 2 */
    float *importance;          /* as in an importance matrix, or NULL where that has none */
} FisherDiagonal;

/* Picks up to `max_rows` of a view's rows, more often those with a greater share, and reads them.
 * `shares` is NULL, or has one for each row. The curvature starts at 0. */
bool fisher_sample(FisherDiagonal *sample, const View *view, const double *shares, size_t max_rows,
                   GError **error);
void fisher_clear(FisherDiagonal *sample);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FisherDiagonal, fisher_clear)

/* Gets a block's samples, or one of an embedding or the output layer. A stack's lie together, in
 * order. */
typedef bool FisherSink(void *context, const FisherDiagonal *samples, size_t count, GError **error);

/* One backward pass, with its forecast and its stage of the progress. */
bool fisher_measure(const Calibration *calibration, FisherSink *sink, void *context,
                    GError **error);
