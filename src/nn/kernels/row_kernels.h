/* What a pass does to one row at a time. row_kernels.c is compiled once for each
 * instruction set; their sums differ in the last bits. */
#pragma once

#include "quant/codec.h"
#include "quant/simd/per_isa.h"

#include <math.h>

/* How long `adam_step` remembers a gradient, and its square. */
#define ADAM_MEAN_DECAY 0.9F
#define ADAM_SQUARE_DECAY 0.99F

typedef struct {
    /* sums += factor * values */
    void (*add)(float *sums, const float *values, float factor, size_t count);
    /* sums += values * values */
    void (*add_squares)(float *sums, const float *values, size_t count);
    /* sums += a * b */
    void (*add_products)(float *sums, const float *a, const float *b, size_t count);
    float (*dot)(const float *a, const float *b, size_t count);
    void (*scale)(float *values, size_t count, float factor);
    /* The products may replace either factor. */
    void (*multiply)(const float *a, const float *b, size_t count, float *products);
    /* `gains` may be NULL. */
    void (*normalize)(const float *input, const float *gains, size_t count, bool centred,
                      float epsilon, float *output);
    /* `angles` is a position's row of a rope_table. `sense` is 1, or -1 for the inverse. */
    void (*rope)(float *head, const float *angles, size_t dimensions, bool neighbours, float sense);
    /* values = limit * tanh(values / limit) */
    void (*cap)(float *values, size_t count, float limit);
    /* values = exp(values - offset) */
    void (*exponentiate)(float *values, size_t count, float offset);
    /* Of the scaled scores, capped unless `limit` is 0. Returns the logarithm of its divisor. */
    float (*softmax)(float *scores, size_t count, float scale, float limit);
    /* SiLU, or GELU's tanh form, times `up` unless that is NULL. */
    void (*activate)(float *gate, const float *up, size_t count, bool gelu);
    void (*to_bf16)(const float *values, size_t count, uint16_t *rounded);
    void (*limit)(const float *values, size_t count, float least, float greatest, float *limited);

    /* Backward. Each `gradient` comes as that of the output, and becomes that of the input. */

    void (*normalize_back)(const float *input, const float *gains, size_t count, bool centred,
                           float epsilon, float *gradient);
    /* The derivative of `cap`, from its results. */
    void (*cap_slopes)(const float *capped, size_t count, float limit, float *slopes);
    void (*softmax_back)(const float *shares, size_t count, float scale, float *gradient);
    /* `gate` is as it was before `activate`. Unless it is NULL, `up` becomes its own gradient. */
    void (*activate_back)(const float *gate, float *up, size_t count, bool gelu, float *gradient);

    /* Training. */

    /* A step of Adam's, which clears the gradients. */
    void (*adam_step)(float *values, float *gradients, float *means, float *squares, size_t count,
                      float rate);
    /* Keeps the values from 0 to `top`, and rounds them. */
    void (*to_codes)(float *values, size_t count, float top, uint8_t *codes);
} RowKernels;

static inline float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

extern const RowKernels EVERY_ISA(row_kernels);

static inline const RowKernels *row_kernels(void)
{
    return FOR_ISA(row_kernels, codec_isa());
}
