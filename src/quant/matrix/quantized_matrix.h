/* A matrix between its encoder and its packing, in one form for GGUF's blocks and the integer
 * and E2M1 codings, so that calibration can choose other codes and scales:
 *
 *     weight = step * level(code) + offset
 *
 * A step and an offset make a line, and the weights that share one a group. */
#pragma once

#include "quant/ggml/codebook/codebook.h"
#include "quant/scheme.h"

/* The values that a step or an offset can be stored as. */
typedef enum {
    SNAP_ZERO,
    SNAP_F16,
    SNAP_BF16,
    SNAP_F32,
    SNAP_POWER,     /* of two */
    SNAP_E4M3,      /* times the tensor's scale */
    SNAP_MULTIPLE,  /* of its large block's unit */
    SNAP_ZERO_POINT /* an offset of a whole number of steps */
} Snap;

/* The levels: consecutive integers, or those of a table. */
typedef enum { RUNGS_EVEN, RUNGS_IQ4, RUNGS_E2M1 } Rungs;

typedef struct {
    Rungs rungs;
    float lowest, highest;
    Snap step_snap, offset_snap;
    float lowest_multiple, highest_multiple;
    float tensor_scale;
    bool signed_steps;
    const Codebook *codebook; /* NULL, or it says what codes and multiples there are instead */
} ScaleLadder;

static inline ScaleLadder ladder_of_e2m1(Snap step_snap, float tensor_scale)
{
    return (ScaleLadder){RUNGS_E2M1, -6, 6, step_snap, .tensor_scale = tensor_scale};
}

/* Some whole rows. All zeros is an empty one. */
typedef struct {
    const Type *type;
    const QuantScheme *scheme; /* NULL for a block type */
    ScaleLadder ladder;
    size_t rows, columns;
    size_t group;    /* along the flattened rows */
    bool adjustable; /* groups lie within rows, and each line may change by itself */

    uint8_t *codes;
    float *scales, *offsets;
    float *d, *dmin; /* for each large block */
    QuantizedSpan span;
    SpanBuffer store;
} QuantizedMatrix;

/* `scheme` is that of a scaled type, and is not read for another. */
bool quantized_matrix_supports(const Type *type, const QuantScheme *scheme);

/* Makes room, in place of whatever it held. A scaled type's rows are a span; see QuantizedSpan. */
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

/* Coarsens a codebook's units, since feedback makes weights larger than those that they were fitted
 * to. Every step must then be chosen again. */
void quantized_matrix_add_headroom(QuantizedMatrix *matrix);

/* Moves the lines of some groups to the nearest that can be stored. */
void quantized_matrix_round_scales(QuantizedMatrix *matrix, size_t first_group, size_t count);

static inline float quantized_matrix_top_code(const QuantizedMatrix *matrix)
{
    const ScaleLadder *ladder = &matrix->ladder;
    return ladder->rungs == RUNGS_IQ4    ? 15
           : ladder->rungs == RUNGS_E2M1 ? 14
                                         : ladder->highest - ladder->lowest;
}

/* For a block type. */
void quantized_matrix_pack(const QuantizedMatrix *matrix, void *blocks);
/* For a scaled type. The result lasts until the lattice changes. */
const QuantizedSpan *quantized_matrix_span(QuantizedMatrix *matrix);
