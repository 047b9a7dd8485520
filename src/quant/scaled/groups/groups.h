/* The encoder of the scaled types that are neither rotated nor E2M1, and its kernels.
 *
 * A group is the weights that share a scale: a run, a row, a tile or the tensor. Its scale and
 * offset start as min/max's, such as scale = (greatest - least) / (2^bits - 1), and RANGE_MSE then
 * searches for better ones. The offset is a min or a zero point; see Levels. */
#pragma once

#include "quant/grid.h"
#include "quant/simd/per_isa.h"

/* What the kernels need to know of a scheme. */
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

/* A scale for each `length` weights, of which the last run may be short. */
typedef struct {
    size_t length;
    const float *scales, *offsets; /* offsets are read only for levels that have them */
} Scaling;

/* group_kernels.c is compiled once for each instruction set. */
typedef struct {
    /* Sets the batch's least and greatest weights, from place `first` on. */
    void (*extremes)(Groups groups, GroupBatch *batch, size_t first);
    /* Sets the scales and offsets whose levels span the batch's first `count` ranges. */
    void (*span)(const GroupSpec *spec, size_t count, GroupBatch *batch);
    /* Replaces them where others give less error. */
    void (*search)(const GroupSpec *spec, Groups groups, GroupBatch *batch, size_t first);

    /* Meanwhile fetches `count` floats at `next` into the cache. */
    void (*encode)(const GroupSpec *spec, Scaling scaling, const float *weights, size_t count,
                   uint8_t *codes, const float *next);
    void (*decode)(const GroupSpec *spec, Scaling scaling, const uint8_t *codes, size_t count,
                   float *weights);
} GroupKernels;

extern const GroupKernels EVERY_ISA(group_kernels);

/* The copy for codec_isa(). */
const GroupKernels *group_kernels(void);

/* Double quantization. Chooses the run's floats from the batch's ranges, and narrows the spec to
 * what its bytes can hold. NF4 and FP4 are left as they are, since their scales are rounded after
 * the search. */
void double_quant_prepare(GroupSpec *spec, GroupBatch *batch, size_t count);

/* Writes run number `run` of the span, and leaves in the batch what a decoder will see. */
void double_quant_store(const GroupSpec *spec, GroupBatch *batch, size_t count, QuantizedSpan *span,
                        size_t run);

/* scheme_encode and scheme_decode, for these types. */
void groups_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);
void groups_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights);
