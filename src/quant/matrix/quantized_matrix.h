/* A matrix between its encoder and its packing, so that GPTQ and QAT can choose other codes and
 * scales. It serves GGUF's blocks and the integer and E2M1 schemes alike, through their QuantGrid.
 * The weights that share a scale and a min are a group. */
#pragma once

#include "quant/grid.h"

/* Some whole rows. All zeros is an empty one. */
typedef struct {
    const Type *type;
    const QuantScheme *scheme; /* NULL for a block type */
    QuantGrid grid;
    size_t rows, columns;
    size_t group;    /* along the flattened rows */
    bool adjustable; /* groups lie within rows, and each scale may change by itself */

    uint8_t *codes;
    float *scales, *mins;
    float *d, *dmin; /* for each super-block */
    QuantizedSpan span;
    SpanBuffer store;
} QuantizedMatrix;

/* `scheme` is that of a scaled type, and is not read for another. */
bool quantized_matrix_supports(const Type *type, const QuantScheme *scheme);

/* Allocates the rows, in place of whatever the matrix held. A scaled type's rows are a span; see
 * QuantizedSpan. */
void quantized_matrix_init(QuantizedMatrix *matrix, const Type *type, const QuantScheme *scheme,
                           SharedScales shared, size_t first_row, size_t rows, size_t columns);
void quantized_matrix_clear(QuantizedMatrix *matrix);

/* Threads may work on different runs of rows, which start at multiples of this. */
size_t quantized_matrix_row_multiple(const Type *type, const QuantScheme *scheme, size_t columns);

/* What the type's ordinary encoder makes of some rows. Here and below, the arrays hold only those
 * rows. `importance` is as for codec_encode. */
void quantized_matrix_encode(QuantizedMatrix *matrix, size_t first_row, size_t rows,
                             const float *weights, const float *importance);
void quantized_matrix_decode(const QuantizedMatrix *matrix, size_t first_row, size_t rows,
                             float *weights);

/* Enlarges a codebook type's d, since GPTQ makes the weights larger than those that d was fitted
 * to. Every scale must then be chosen again. */
void quantized_matrix_add_headroom(QuantizedMatrix *matrix);

/* Moves the scales and mins of some groups to the nearest that can be stored. */
void quantized_matrix_round_scales(QuantizedMatrix *matrix, size_t first_group, size_t count);

/* For a block type. */
void quantized_matrix_pack(const QuantizedMatrix *matrix, void *blocks);
/* For a scaled type. The result lasts until the matrix changes. */
const QuantizedSpan *quantized_matrix_span(QuantizedMatrix *matrix);
