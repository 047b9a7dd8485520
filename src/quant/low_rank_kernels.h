/* What low_rank_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "quant/low_rank.h"
#include "quant/simd/per_isa.h"

typedef struct {
    void (*add)(const Product *product, float *weights, size_t stride);
} ProductKernels;

extern const ProductKernels EVERY_ISA(product_kernels);
