/* The diagonal of the Fisher information, on a sample of each matrix's rows. To second order,
 * errors e in the weights raise the KL divergence by
 *
 *     1/2 * sum over weights of F[w] e[w]²,        F[w] = E[(dL/dw)²]
 *
 * where L is the loss of nn/loss.h (Martens 2020; SqueezeLLM, Kim et al. 2023). It is the gradient
 * of a whole sequence that is squared, and not each token's: through attention, what an error does
 * to many tokens adds up or cancels. */
#pragma once

#include "calib/calibration.h"

/* Rows that stand for a matrix, or for one of its uses. Their cost, in nats for each token, is the
 * sum of each price times its weight's squared error. */
typedef struct {
    const ExportTensor *tensor;
    /* Where that is a stack, a sample is of one expert, and counts its rows from 0. */
    size_t expert;
    size_t count, columns;
    uint64_t *rows;          /* in rising order */
    float *stands_for;       /* how many of the matrix's rows each does */
    float *weights, *prices; /* [count, columns]; a price is F / 2, times stands_for */
    float *importance;       /* as in an importance matrix, or NULL where that has none */
} FisherDiagonal;

/* Picks at most `most` of a view's rows, more often those with a greater share, and reads them.
 * `shares` is NULL, or has one for each row. Prices start at 0. */
bool fisher_sample(FisherDiagonal *sample, const View *view, const double *shares, size_t most,
                   GError **error);
void fisher_clear(FisherDiagonal *sample);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FisherDiagonal, fisher_clear)

/* Gets a block's samples, or one of an embedding or the output layer. A stack's lie together, in
 * order. */
typedef bool FisherSink(void *context, const FisherDiagonal *samples, size_t count, GError **error);

/* One backward pass, with its forecast and its stage of the progress. */
bool fisher_measure(const Calibration *calibration, FisherSink *sink, void *context,
                    GError **error);
