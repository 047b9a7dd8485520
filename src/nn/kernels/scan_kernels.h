/* Linear attention with a decay, for one head over some tokens. With a state S of keys by values, a
 * token does
 *
 *     S = decay * S + key value;  output = query . S
 *
 * scan_kernels.c is compiled once for each instruction set. */
#pragma once

#include "quant/codec.h"
#include "quant/simd/per_isa.h"

#include <stddef.h>

/* A row for each token. With a negative stride, the tokens are taken from last to first. */
typedef struct {
    const float *first;
    ptrdiff_t stride;
} ScanRows;

typedef struct {
    size_t tokens, key_dim, value_dim;
    ScanRows queries, keys, values;
    const float *decays; /* one for each token, in the order that they are taken */
    float *outputs;      /* the first token's row, of value_dim */
    ptrdiff_t output_stride;
    float *
        state; /* key_dim * value_dim floats, in the kernel's own order; the scan goes on from it */
} Scan;

typedef struct {
    void (*run)(const Scan *scan);
} ScanKernels;

extern const ScanKernels EVERY_ISA(scan_kernels);

static inline const ScanKernels *scan_kernels(void)
{
    return FOR_ISA(scan_kernels, codec_isa());
}
