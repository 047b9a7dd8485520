/* A parameter of the model, and its weights in memory as floats. */
#pragma once

#include "export/export.h"
#include "nn/runtime.h"

/* Tensors of the network's export. Either may be NULL. */
typedef struct {
    const ExportTensor *weight, *bias;
} Parameter;

/* All zeros is an empty one. Its owner may change `values`, or replace `view`, between uses. */
typedef struct {
    const ExportTensor *tensor;
    size_t rows, columns; /* a vector has one row; a stack has the rows of one expert */
    float *values;        /* NULL for stacks and embeddings, which are read as they are used */
    float *bias;          /* or NULL */
    const View *view;     /* what those are read from */
} Weights;

/* Each replaces whatever `weights` held. The first reads nothing but the bias. */
bool weights_open(Weights *weights, Parameter parameter, GError **error);
bool weights_read(Weights *weights, Parameter parameter, const Runtime *runtime, GError **error);
bool weights_read_rows(Weights *weights, Parameter parameter, size_t first_row, size_t rows,
                       const Runtime *runtime, GError **error);
void weights_clear(Weights *weights);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Weights, weights_clear)

/* Y = X Wᵀ + bias.  X: [count, columns], Y: [count, rows] */
bool weights_multiply(const Weights *weights, const float *x, size_t count, float *y,
                      const Runtime *runtime, GError **error);
/* dX += dY W */
bool weights_multiply_back(const Weights *weights, const float *dy, size_t count, float *dx,
                           const Runtime *runtime, GError **error);
