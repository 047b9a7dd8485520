/* What rotated_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "quant/scheme.h"
#include "quant/simd/per_isa.h"

/* Room after a row for the groups that fill up the last vector. */
enum { ROTATED_PADDING = 256 };

/* The floats that encoding needs: a row, its padding, and a second choice of its group scales. */
static inline size_t rotated_scratch_length(size_t columns)
{
    return columns + ROTATED_PADDING + columns / 16;
}

typedef struct {
    void (*encode)(const QuantScheme *scheme, const float *weights, QuantizedSpan *span,
                   float *scratch);
    void (*decode)(const QuantScheme *scheme, const QuantizedSpan *span, float *weights);
    void (*refit)(const float *weights, QuantizedSpan *span);
    void (*rotate)(const float *in, size_t count, float *out);
} RotatedKernels;

extern const RotatedKernels EVERY_ISA(rotated_kernels);
