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
} Ladder;

static inline Ladder ladder_of_e2m1(Snap step_snap, float tensor_scale)
{
    return (Ladder){RUNGS_E2M1, -6, 6, step_snap, .tensor_scale = tensor_scale};
}

/* Some whole rows. All zeros is an empty one. */
typedef struct {
    const Type *type;
    const Coding *coding; /* NULL for a block type */
    Ladder ladder;
    size_t rows, columns;
    size_t group;    /* along the flattened rows */
    bool adjustable; /* groups lie within rows, and each line may change by itself */

    uint8_t *codes;
    float *steps, *offsets;
    float *step_units, *offset_units; /* for each large block */
    Coded coded;
    CodedStore store;
} Lattice;

/* `coding` is that of a scaled type, and is not read for another. */
bool lattice_serves(const Type *type, const Coding *coding);

/* Makes room, in place of whatever it held. A scaled type's rows are a span; see Coded. */
void lattice_start(Lattice *lattice, const Type *type, const Coding *coding, Shared shared,
                   size_t first_row, size_t rows, size_t columns);
void lattice_clear(Lattice *lattice);

/* Threads may work on different runs of rows, which start at multiples of this. */
size_t lattice_row_quantum(const Type *type, const Coding *coding, size_t columns);

/* What the type's ordinary encoder makes of some rows. Here and below, the arrays hold only those
 * rows. `importance` is as for codec_encode. */
void lattice_encode(Lattice *lattice, size_t first_row, size_t rows, const float *weights,
                    const float *importance);
void lattice_decode(const Lattice *lattice, size_t first_row, size_t rows, float *weights);

/* Coarsens a codebook's units, since feedback makes weights larger than those that they were fitted
 * to. Every step must then be chosen again. */
void lattice_leave_room(Lattice *lattice);

/* Moves the lines of some groups to the nearest that can be stored. */
void lattice_snap(Lattice *lattice, size_t first_group, size_t count);

static inline float lattice_top_code(const Lattice *lattice)
{
    const Ladder *ladder = &lattice->ladder;
    return ladder->rungs == RUNGS_IQ4    ? 15
           : ladder->rungs == RUNGS_E2M1 ? 14
                                         : ladder->highest - ladder->lowest;
}

/* For a block type. */
void lattice_pack(const Lattice *lattice, void *blocks);
/* For a scaled type. The result lasts until the lattice changes. */
const Coded *lattice_coded(Lattice *lattice);
