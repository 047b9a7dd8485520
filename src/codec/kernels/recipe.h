/* What the shared encoder needs to know of a type, and what it hands to the type's packer.
 *
 * A lane holds one block, so LANES blocks are encoded side by side and no lane ever reads another.
 * Within a sub-block, weight = step * level + offset. */
#pragma once

#include "codec/blocks.h"
#include "codec/kernels/lanes.h"

#include <stdbool.h>

enum { MAX_SUB_LENGTH = 32, MAX_SUB_BLOCKS = 16 };

typedef enum {
    GRID_CENTRED, /* consecutive integers around zero, and no offset */
    GRID_CURVED,  /* iq4_levels, and no offset */
    GRID_OFFSET   /* consecutive integers from zero, and an offset */
} GridKind;

/* The levels that codes stand for. Code 0 is the lowest. */
typedef struct {
    GridKind kind;
    float lowest, highest;
} Grid;

static const float iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};

/* A first guess at a sub-block's scale: where its extreme weights land among the levels. */
typedef union {
    float peak; /* without an offset: the weight of greatest magnitude */
    struct {
        float least, greatest;
    };
} Start;

/* Scales as a block stores them. A small block's multiples are 1. */
typedef struct {
    Floats step_unit, offset_unit; /* exact half floats */
    Floats step_multiples[MAX_SUB_BLOCKS], offset_multiples[MAX_SUB_BLOCKS];
} Scales;

/* A block's bytes, four to a word. */
typedef struct {
    Words words[(sizeof(BlockQ6K) + 15) / 16 * 4];
} Packed;

typedef struct {
    size_t length, sub_length; /* weights in a block and in a sub-block */
    size_t bytes;
    Grid grid;
    float lowest_multiple, highest_multiple; /* large blocks only */

    /* The error of a sub-block's peak counts this much more than that of a weight near zero. */
    float emphasis;
    const Start *starts;
    size_t start_count;
    unsigned refits; /* of the best start */

    /* Sets bits in a block of zeros. */
    void (*pack)(const Scales *scales, const Ints *codes, Packed *block);
} Recipe;

#define STARTS(list) .starts = (list), .start_count = sizeof(list) / sizeof(Start)

/* The same sub-block of each lane's block. */
typedef struct {
    const Floats *weights;
    const Floats *costs; /* of each weight's squared error; positive */
    size_t length;
} SubBlock;

typedef struct {
    Floats step, offset;
} Line;
