/* weights += scale * left right, as for merging a LoRA. Every instruction set gives the same bytes,
 * and a weight's do not depend on the rows or columns that are computed with it. */
#pragma once

#include "quant/codec.h"
#include "quant/simd/per_isa.h"

#include <stddef.h>

enum { LOW_RANK_STRIP = 32 };

typedef struct {
    size_t rows, rank, columns;
    const float *left;  /* rows by rank */
    const float *right; /* rank by columns, laid out by low_rank_place, in whole strips */
    float scale;
} LowRankProduct;

/* The right factor lies in strips of LOW_RANK_STRIP columns, so that it is read in one sweep. */
static inline size_t low_rank_place(size_t rank, size_t k, size_t column)
{
    return (column / LOW_RANK_STRIP * rank + k) * LOW_RANK_STRIP + column % LOW_RANK_STRIP;
}

typedef struct {
    void (*add)(const LowRankProduct *product, float *weights, size_t stride);
} LowRankKernels;

extern const LowRankKernels EVERY_ISA(low_rank_kernels);

/* `stride` is the distance between rows of the weights. */
static inline void low_rank_add(const LowRankProduct *product, float *weights, size_t stride)
{
    FOR_ISA(low_rank_kernels, codec_isa())->add(product, weights, stride);
}
