/* A module's weights in memory, as floats, and the two things that a module can do, forward and
 * back. */
#pragma once

#include "nn/network.h"
#include "nn/runtime.h"

/* Its owner may change the values between uses. */
typedef struct {
    const ExportTensor *tensor; /* NULL for a module that the model lacks */
    size_t rows, columns;       /* a norm has one row */
    float *values;
    float *bias; /* or NULL */
    /* A stack of experts has no values, and the rows of one expert. It is read from here as it is
     * used. */
    const View *stack;
} Weights;

/* Reads some rows of a matrix or, if `rows` is 0, the whole module, in place of whatever `weights`
 * held. It starts zeroed. */
bool weights_read(Weights *weights, NetworkModule module, size_t first_row, size_t rows,
                  const Runtime *runtime, GError **error);
void weights_clear(Weights *weights);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Weights, weights_clear)

/* outputs = inputs · Wᵀ + bias, for `count` dense rows of inputs. */
bool weights_multiply(const Weights *weights, const float *inputs, size_t count, float *outputs,
                      size_t stride, const Runtime *runtime, GError **error);

/* The gradients of those inputs, from those of the outputs: inputs = outputs · W, or with
 * `accumulate` inputs += outputs · W. */
bool weights_multiply_back(const Weights *weights, const float *outputs, size_t stride,
                           size_t count, float *inputs, bool accumulate, const Runtime *runtime,
                           GError **error);

/* One row through a norm. The two may be the same. */
void weights_normalise(const Weights *norm, const Network *network, const float *input,
                       float *output);
/* `gradient` comes as that of the norm's output for this input, and becomes that of the input. */
void weights_normalise_back(const Weights *norm, const Network *network, const float *input,
                            float *gradient);
/* weights_normalise for dense rows. */
bool weights_normalise_rows(const Weights *norm, const Network *network, const float *inputs,
                            size_t count, float *outputs, const Runtime *runtime, GError **error);
