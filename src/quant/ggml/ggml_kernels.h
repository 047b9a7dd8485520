/* What ggml_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "quant/simd/per_isa.h"
#include "quant/type.h"

#include <stddef.h>

typedef struct {
    float (*peak)(const float *values, size_t count);
    void (*encode)(const Type *type, const float *weights, size_t rows, size_t columns,
                   const float *importance, void *blocks);
    void (*decode)(const Type *type, const void *blocks, size_t count, float *weights);
} GgmlKernels;

extern const GgmlKernels EVERY_ISA(kernels);
