/* What matrix_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "quant/codec.h"
#include "quant/matrix/quantized_matrix.h"
#include "quant/simd/per_isa.h"

enum { STRIP = 32, MAX_SEARCHED_GROUP = 128 };

/* A number for each of some rows, which are rounded side by side. */
typedef float Strip[STRIP];

/* Some columns of those rows, to be given the weights q that make |aims - factor q| least. They are
 * rounded from the last to the first, each making up for the errors before it. */
typedef struct {
    const ScaleLadder *ladder;
    size_t length;
    const float *factor; /* upper triangular, with a positive diagonal */
    size_t stride;
    Strip *aims;
    /* One line for the whole group, or else one for each column. */
    Strip *scales, *offsets;
    const float *d, *dmin;
    Strip *codes, *weights; /* the result */
} GptqGroup;

typedef struct {
    /* Sets a block type's ladder and group. */
    void (*describe)(QuantizedMatrix *matrix);
    void (*encode)(QuantizedMatrix *matrix, size_t first_row, size_t rows, const float *weights,
                   const float *importance);
    void (*pack)(const QuantizedMatrix *matrix, uint8_t *blocks);
    void (*snap)(QuantizedMatrix *matrix, size_t first_group, size_t count);
    /* Tries the group's line and so many others, and keeps the best. */
    void (*search)(const GptqGroup *group, size_t tries);
    /* With a line for each column, which stays. */
    void (*round)(const GptqGroup *group);
    /* Of the flattened rows. */
    void (*decode)(const QuantizedMatrix *matrix, size_t first, size_t count, float *weights);
} MatrixKernels;

extern const MatrixKernels EVERY_ISA(matrix_kernels);

const MatrixKernels *matrix_kernels(const QuantizedMatrix *matrix);
