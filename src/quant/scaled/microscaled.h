/* MXFP4 (the OCP Microscaling specification) and NVFP4 as scaled types: E2M1 codes, in groups
 * within a row whose scales take a byte.
 *
 *     MXFP4   groups of 32; weight = level * 2^e
 *     NVFP4   groups of 16; weight = level * E4M3 number * SharedScales.scale
 *
 * The search is that of GGUF's types of those names. */
#pragma once

#include "quant/codec.h"
#include "quant/scheme.h"
#include "quant/simd/per_isa.h"

#include <math.h>

enum { MXFP4_GROUP = 32, NVFP4_GROUP = 16 };

/* Which half of a byte holds the first of its two codes. */
typedef enum { LOW_NIBBLE_FIRST, HIGH_NIBBLE_FIRST } NibbleOrder;

typedef struct {
    void (*encode)(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);
    void (*decode)(const QuantScheme *scheme, const QuantizedSpan *span, float *weights);

    /* Between a span and what files hold: two codes to a byte, and a byte for each scale. */
    void (*pack_codes)(const QuantizedSpan *span, NibbleOrder order, uint8_t *bytes);
    void (*unpack_codes)(const uint8_t *bytes, NibbleOrder order, QuantizedSpan *span);
    void (*pack_scales)(const QuantScheme *scheme, const QuantizedSpan *span, uint8_t *bytes);
    void (*unpack_scales)(const QuantScheme *scheme, const uint8_t *bytes, QuantizedSpan *span);
} MicroscaledKernels;

extern const MicroscaledKernels EVERY_ISA(microscaled_kernels);

static inline const MicroscaledKernels *microscaled_kernels(void)
{
    return FOR_ISA(microscaled_kernels, codec_isa());
}

/* NVFP4's scale for a tensor, which leaves room to put its peak on level 4. A power of two loses
 * nothing, since E4M3 floats, and every engine then decodes exactly, whether it multiplies or
 * divides, and in BF16 too. */
static inline float microscaled_tensor_scale(float peak)
{
    return ldexpf(2, ilogbf(fmaxf(peak / (448 * 4), 0x1p-40F)));
}
