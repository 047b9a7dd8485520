/* Scaled types: codes whose scales are stored apart from them, as the safetensors formats do.
 *
 * A QuantScheme says everything that decides a tensor's codes and scales, and nothing of how they
 * are packed. Every instruction set gives the same result, and a span's does not depend on what is
 * encoded with it. */
#pragma once

#include "quant/type.h"

#include <stddef.h>

/* No scale is smaller, so its reciprocal and its square are ordinary floats. */
#define MIN_SCALE 0x1p-60F

/* How a code c, which is never negative, becomes a weight. */
typedef enum {
    LEVELS_SYMMETRIC,  /* (c - 2^(bits - 1)) * scale */
    LEVELS_ZERO_POINT, /* (c - offset) * scale, where the offset is itself a code */
    LEVELS_AFFINE,     /* c * scale + offset */
    LEVELS_NF4,        /* a table's entry * scale, here and in the next */
    LEVELS_FP4,
    LEVELS_LLM_INT8, /* (c - 128) * scale / 127, and c is never 0 */
    LEVELS_FP8,      /* the E4M3 number with the bits of c, * scale */
    LEVELS_E2M1,     /* the c-th lowest E2M1 number, * scale; see microscaled.h */
    LEVELS_TWO_LEVEL /* row scale * clamp(round(level(c) * scale), -127, 127) */
} Levels;

/* What shares a scale. */
typedef enum {
    PER_TENSOR,
    PER_CHANNEL, /* a row */
    PER_GROUP,   /* a run of the flattened tensor; the last may be short */
    PER_TILE     /* a square, cut short at the edges; only LEVELS_FP8 */
} Granularity;

/* How the range that the codes span is chosen. */
typedef enum {
    RANGE_MSE, /* a search for the least squared error */
    RANGE_MINMAX,
    RANGE_PERCENTILE,
    RANGE_HISTOGRAM,     /* the ends are trimmed while the estimated squared error falls */
    RANGE_ENTROPY,       /* the cut with the least KL divergence between histograms */
    RANGE_MOVING_AVERAGE /* for weights, the same as min/max */
} RangeMethod;

enum {
    NESTED_BLOCK = 256,  /* scales that double quantization codes together */
    HADAMARD_SIZE = 256, /* weights that are rotated together */
    MAX_GROUP_SIZE = 8192
};

typedef struct {
    const Type *type;
    Levels levels;
    unsigned bits;
    Granularity granularity;
    uint32_t group; /* its length, or a tile's side; 0 for the other granularities */
    /* F32, F16 or BF16; F8_E4M3 for LEVELS_TWO_LEVEL; that or F8_E8M0 for LEVELS_E2M1. Scales and
     * affine offsets are rounded to it before the codes are chosen. */
    const Type *scale_type;
    bool double_quant;       /* only with PER_GROUP and F32 scales */
    bool rotated;            /* the codes stand for rows rotated by a Hadamard matrix */
    uint32_t other_rotation; /* 0, or the power of 4 that a source has for HADAMARD_SIZE */
    bool refit_only; /* for symmetric 8-bit rows: least squares takes the place of a search */
    RangeMethod range;
    double percentile;
    /* These change only how a format stores the result. */
    bool dynamic_activations, static_activations; /* never both */
    bool packed_by_rows;                          /* AWQ's GEMV layout rather than GEMM */
    bool full_precision;  /* ComfyUI is to multiply by the decoded weights, and round no inputs */
    bool has_input_scale; /* ComfyUI's, which is a source's own and takes no calibration */
} QuantScheme;

/* What a whole tensor's spans share; see range_observer.h. */
typedef struct {
    float scale, offset; /* under PER_TENSOR; and the upper of two scales */
    float scale_mean;    /* what NF4 and FP4 subtract from scales before double quantization */
    float input_scale;   /* for static activations, or `has_input_scale` */
} SharedScales;

/* A span of a flattened tensor, in codes. It starts at a multiple of scheme_span_unit, and ends at
 * one or at the tensor's end. Each array starts with the span. */
typedef struct {
    uint64_t first;
    size_t count;
    size_t columns; /* of the tensor */
    SharedScales shared;

    uint8_t *codes; /* a byte for each weight */
    /* For each group, row or tile, as a decoder sees them. PER_TENSOR uses `shared` instead. */
    float *scales, *offsets;
    float *row_scales; /* LEVELS_TWO_LEVEL */
    /* LEVELS_TWO_LEVEL, and LEVELS_FP8 but for tiles: a file's own 2^bits levels, or NULL. */
    const float *codebook;

    /* Double quantization: a byte for each scale and affine offset, and floats for each run.
     *   NF4 and FP4   scale = bnb_nested_levels()[byte] * nested_scale + scale_mean
     *   the others    scale = byte * nested_scale / 255
     *   affine        offset = byte * run_offset_step + run_offset_least */
    uint8_t *scale_codes, *offset_codes;
    float *nested_scales, *nested_min_scales, *nested_mins;
} QuantizedSpan;

static inline bool levels_have_offset(Levels levels)
{
    return levels == LEVELS_ZERO_POINT || levels == LEVELS_AFFINE;
}

static inline bool levels_are_table(Levels levels)
{
    return levels == LEVELS_NF4 || levels == LEVELS_FP4;
}

/* NVFP4: each group's scale is an E4M3 number times a scale for the whole tensor. */
static inline bool scheme_is_nvfp4(const QuantScheme *scheme)
{
    return scheme->levels == LEVELS_E2M1 && scheme->scale_type == type_get(TYPE_F8_E4M3);
}

/* The fewest weights that can be encoded by themselves: whole rows wherever groups allow it, and
 * otherwise a multiple of 8. */
uint64_t scheme_span_unit(const QuantScheme *scheme, size_t columns);

/* How many of a span's `count` weights share a scale. For tiles, how many of each row. */
size_t scheme_group_length(const QuantScheme *scheme, size_t columns, size_t count);

/* How many scales, and runs of them, the first `count` weights of a tensor or span have. */
uint64_t scheme_scale_count(const QuantScheme *scheme, size_t columns, uint64_t count);
uint64_t scheme_nested_count(const QuantScheme *scheme, size_t columns, uint64_t count);

/* The greatest magnitude that the encoder takes. */
float scheme_max_weight(const QuantScheme *scheme);

/* Memory for a span, kept from one use to the next. All zeros is an empty one. */
typedef struct {
    void *memory;
    size_t size;
} SpanBuffer;

/* A span whose arrays lie in the store, unfilled, until its next use. */
QuantizedSpan span_in_buffer(SpanBuffer *store, const QuantScheme *scheme, size_t columns,
                             uint64_t first, size_t count);
void span_buffer_clear(SpanBuffer *store);

/* Part of a span, sharing its arrays. `skipped` is a multiple of scheme_span_unit. */
QuantizedSpan span_part(const QuantizedSpan *whole, const QuantScheme *scheme, size_t skipped,
                        size_t count);

/* Fills the arrays from the span's weights, which are finite and at most scheme_max_weight. */
void scheme_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);
/* Reads the codes, scales, offsets, row scales and codebook, whatever their values. */
void scheme_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights);

/* The 16 levels of NF4 or FP4, and the 256 that their double quantization gives to scales. */
const float *bnb_levels(Levels levels);
const float *bnb_nested_levels(void);
