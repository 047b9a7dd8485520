/* Logits, for a slab of the vocabulary and one sequence at a time: all of them together would take
 * tokens * n_vocab floats. The output layer is read once. */
#pragma once

#include "nn/activations.h"
#include "nn/network.h"

#include <math.h>

enum { LOGITS_SLAB = 2048, MAX_LOGITS_MODELS = 2 };

/* A model, and what its output layer multiplies. Several must agree in their shapes. */
typedef struct {
    const Network *network;
    const Activations *hidden;
} LogitsModel;

typedef struct {
    size_t sequence;
    size_t first_token, tokens; /* the scored ones, counted through all sequences */
    size_t first_row, rows;     /* of the vocabulary */
    struct {
        const Weights *weights; /* those rows of the output layer */
        const float *hidden;    /* [tokens, n_embd] */
        float *logits;          /* [tokens, rows], which the visitor may change */
    } models[MAX_LOGITS_MODELS];
} LogitsSlab;

typedef bool LogitsVisitor(void *context, const LogitsSlab *slab, GError **error);

/* Visits each slab in turn, and within it each sequence, for `positions` tokens from
 * `first_position` on. It adds `work` to the progress's `done`. */
bool logits_visit(const LogitsModel *models, size_t model_count, size_t first_position,
                  size_t positions, LogitsVisitor *visit, void *context, uint64_t work,
                  const Runtime *runtime, GError **error);

/* The logits of some rows of the output layer.  hidden: [count, n_embd], logits: [count, rows] */
bool logits_compute(const Network *network, const Weights *rows, const float *hidden, size_t count,
                    float *logits, const Runtime *runtime, GError **error);

/* Whether logits are just the output layer's products. */
static inline bool logits_are_linear(const Network *network)
{
    return network->logit_cap == 0 && network->logit_scale == 1;
}

/* log(exp(a) + exp(b)), to join the normalizers of two slabs. */
static inline double log_add_exp(double a, double b)
{
    return fmax(a, b) + log1p(exp(-fabs(a - b)));
}
