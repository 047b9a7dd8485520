/* What product_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "codec/kernels/per_isa.h"
#include "codec/product/product.h"

typedef struct {
    void (*add)(const Product *product, float *weights, size_t stride);
} ProductKernels;

extern const ProductKernels EVERY_ISA(product_kernels);
