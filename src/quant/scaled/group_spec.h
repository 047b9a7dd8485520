/* What the kernels need to know of a coding, and the batches of groups that they work on. */
#pragma once

#include "quant/scheme.h"

typedef enum { STORED_F32, STORED_F16, STORED_BF16, STORED_BYTE } Storage;

typedef struct {
    Levels levels;
    unsigned bits;
    Storage storage; /* of scales and affine offsets */
    /* The run's floats under STORED_BYTE; see Coded. */
    float run_scale, offset_step, offset_least;
} Scheme;

/* Groups of one length, one after another. */
typedef struct {
    const float *weights;
    size_t length, count;
} Groups;

/* For up to CODING_RUN groups. Kernels use whole vectors, so start a batch as all zeros. */
typedef struct {
    float least[CODING_RUN], greatest[CODING_RUN];
    float scales[CODING_RUN], offsets[CODING_RUN];
} Batch;

/* Before any double quantization. */
Scheme scheme_of(const Coding *coding);

static inline bool levels_have_offset(Levels levels)
{
    return levels == LEVELS_ZERO_POINT || levels == LEVELS_AFFINE;
}

static inline bool levels_are_table(Levels levels)
{
    return levels == LEVELS_NF4 || levels == LEVELS_FP4;
}
