/* What the kernels need to know of a coding, and the batches of groups that they work on. */
#pragma once

#include "quant/scheme.h"

typedef enum { STORED_F32, STORED_F16, STORED_BF16, STORED_BYTE } ScaleStorage;

typedef struct {
    Levels levels;
    unsigned bits;
    ScaleStorage storage; /* of scales and affine offsets */
    /* The run's floats under STORED_BYTE; see QuantizedSpan. */
    float nested_scale, nested_min_scale, nested_min;
} GroupSpec;

/* Groups of one length, one after another. */
typedef struct {
    const float *weights;
    size_t length, count;
} Groups;

/* For up to NESTED_BLOCK groups. Kernels use whole vectors, so start a batch as all zeros. */
typedef struct {
    float least[NESTED_BLOCK], greatest[NESTED_BLOCK];
    float scales[NESTED_BLOCK], offsets[NESTED_BLOCK];
} GroupBatch;

/* Before any double quantization. */
GroupSpec group_spec_of(const QuantScheme *scheme);

static inline bool levels_have_offset(Levels levels)
{
    return levels == LEVELS_ZERO_POINT || levels == LEVELS_AFFINE;
}

static inline bool levels_are_table(Levels levels)
{
    return levels == LEVELS_NF4 || levels == LEVELS_FP4;
}
