/* The gated delta rule, for one head over some tokens. With a state S of keys by values, a token
 * does
 *
 *     S = decay * S;  S += key * beta * (value - key . S);  output = query . S
 *
 * where the decay is one number, or one for each row of S.
 *
 * The columns of S never meet, so each vector of them goes through all tokens on its own, and stays
 * in the cache. delta_kernels.c is compiled once for each instruction set. */
#pragma once

#include "quant/codec.h"
#include "quant/simd/per_isa.h"

/* No instruction set has more lanes. */
enum { DELTA_MAX_LANES = 16 };

/* Dense rows of the head's width for each token, or one number for each. */
typedef struct {
    float *queries, *keys, *values;
    float *decays, *betas;
    float *outputs;
    bool decays_by_key; /* a token has a row of decays, and not one */
} DeltaRows;

typedef struct {
    /* `state` is width by width, and goes on from what it holds. */
    void (*run)(const DeltaRows *rows, size_t tokens, size_t width, float *state);
    /* For a run from a state of zeros, given the gradients of its outputs. It sets those of the
     * values, and adds to the others; that of a decay is of its logarithm. `room` holds
     * (tokens + 2) * width * DELTA_MAX_LANES floats. */
    void (*run_back)(const DeltaRows *rows, size_t tokens, size_t width, const DeltaRows *gradients,
                     float *room);
} DeltaKernels;

extern const DeltaKernels EVERY_ISA(delta_kernels);

static inline const DeltaKernels *delta_kernels(void)
{
    return FOR_ISA(delta_kernels, codec_isa());
}
