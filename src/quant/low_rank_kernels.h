/* What low_rank_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "quant/low_rank.h"
#include "quant/simd/per_isa.h"

typedef struct {
    void (*add)(const LowRankProduct *product, float *weights, size_t stride);
} LowRankKernels;

extern const LowRankKernels EVERY_ISA(low_rank_kernels);
