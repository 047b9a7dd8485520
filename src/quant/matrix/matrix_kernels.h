/* The kernels behind a QuantizedMatrix, and those that GPTQ calls for each group of columns. */
#pragma once

#include "quant/codec.h"
#include "quant/matrix/quantized_matrix.h"
#include "quant/simd/per_isa.h"

enum { STRIP = 32, MAX_SEARCHED_GROUP = 128 };

/* A number for each of some rows, which are rounded side by side. */
typedef float Strip[STRIP];

/* Some columns of those rows, to be given the weights q that make |targets - factor q| least. They
 * are rounded from the last to the first, each making up for the errors before it. */
typedef struct {
    const QuantGrid *grid;
    size_t length;
    const float *factor; /* U: upper triangular, with a positive diagonal */
    size_t stride;
    Strip *targets;
    /* One scale and min for the whole group, or else one for each column. */
    Strip *scales, *mins;
    const float *d, *dmin;
    Strip *codes, *weights; /* the result */
} GptqGroup;

typedef struct {
    /* Sets a block type's grid and group. */
    void (*describe)(QuantizedMatrix *matrix);
    void (*encode)(QuantizedMatrix *matrix, size_t first_row, size_t rows, const float *weights,
                   const float *importance);
    void (*pack)(const QuantizedMatrix *matrix, uint8_t *blocks);
    void (*round_scales)(QuantizedMatrix *matrix, size_t first_group, size_t count);
    /* Tries the group's scale and min and `tries` others, and keeps the best. */
    void (*search)(const GptqGroup *group, size_t tries);
    /* With a fixed scale and min for each column. */
    void (*round)(const GptqGroup *group);
    /* Of the flattened rows. */
    void (*decode)(const QuantizedMatrix *matrix, size_t first, size_t count, float *weights);
} MatrixKernels;

extern const MatrixKernels EVERY_ISA(matrix_kernels);

const MatrixKernels *matrix_kernels(const QuantizedMatrix *matrix);

/* For the codebook types. It has no `round`, since a vector's columns cannot be rounded apart. */
extern const MatrixKernels codebook_matrix;

/* What gptq_codebook_kernels.c provides. */
typedef struct {
    /* Rounds a group of a codebook type, whose octets are whole and in order, under so many
     * multiples of its d, and keeps the best. */
    void (*search)(const GptqGroup *group, size_t tries);
} VectorSearch;

extern const VectorSearch EVERY_ISA(vector_search);
