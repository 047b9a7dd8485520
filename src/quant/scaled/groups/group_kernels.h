/* What group_kernels.c provides. It is compiled once for each instruction set. */
#pragma once

#include "quant/scaled/group_spec.h"
#include "quant/simd/per_isa.h"

/* A scale for each `length` weights, of which the last run may be short. */
typedef struct {
    size_t length;
    const float *scales, *offsets; /* offsets are read only for levels that have them */
} Scaling;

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
