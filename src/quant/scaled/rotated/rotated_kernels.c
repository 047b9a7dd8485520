/* Encodes and decodes rotated schemes a row at a time. */
#include "quant/scaled/rotated/rotated_kernels.h"

#include "quant/scaled/rotated/hadamard.h"
#include "quant/scaled/rotated/row_search.h"
#include "quant/scaled/rotated/two_level_search.h"
#include "quant/simd/floats.h"

/* Smaller rows are scaled as if this were their peak, so that every scale has a finite inverse. */
#define MIN_PEAK 0x1p-90F

static RotatedRow row_of(const float *weights, size_t length)
{
    return (RotatedRow){weights, length, fmaxf(floats_peak(weights, length), MIN_PEAK)};
}

static void refit(const float *weights, QuantizedSpan *span)
{
    size_t columns = span->columns;
    for (size_t index = 0, start = 0; start < span->count; index++, start += columns)
        span->scales[index] =
            row_round_and_refit(row_of(weights + start, columns), span->codes + start);
}

static void encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span,
                   float *scratch)
{
    size_t columns = span->columns;
    bool search = scheme->range != RANGE_MINMAX;
    float *spare = scratch + columns + ROTATED_PADDING;
    memset(scratch + columns, 0, ROTATED_PADDING * sizeof(float));
    for (size_t index = 0, start = 0; start < span->count; index++, start += columns) {
        rotate(weights + start, columns, scratch);
        RotatedRow row = row_of(scratch, columns);
        uint8_t *codes = span->codes + start;
        if (scheme->levels != LEVELS_TWO_LEVEL) {
            span->scales[index] = row_encode(scheme, &row, codes);
            continue;
        }
        float *scales = span->scales + start / scheme->group;
        span->row_scales[index] =
            scheme->bits == 4 ? grid_encode(&codebook_grid, &row, search, spare, scales, codes)
                              : grid_encode(&uniform_grid, &row, search, spare, scales, codes);
    }
}

static void decode_integers(const uint8_t *restrict codes, size_t count, int zero, float step,
                            float *restrict weights)
{
    size_t done = 0;
    for (; done + PARTIAL_SUMS <= count; done += PARTIAL_SUMS)
        for (size_t i = 0; i < PARTIAL_SUMS; i++)
            weights[done + i] = (float)(codes[done + i] - zero) * step;
    for (; done < count; done++)
        weights[done] = (float)(codes[done] - zero) * step;
}

static void decode_grid(const QuantScheme *scheme, const QuantizedSpan *span, size_t start,
                        float *weights)
{
    float row_scale = span->row_scales[start / span->columns];
    const float *codebook = span->codebook;
    if (!codebook && scheme->bits == 4)
        codebook = rotated_codebook;
    for (size_t first = 0; first < span->columns; first += scheme->group) {
        const uint8_t *codes = span->codes + start + first;
        float scale = span->scales[(start + first) / scheme->group];
        if (!codebook)
            decode_integers(codes, scheme->group, 1 << (scheme->bits - 1), scale, weights + first);
        for (size_t i = 0; codebook && i < scheme->group; i++)
            weights[first + i] = codebook[codes[i]] * scale;
    }
    /* Adding zero gives every instruction set's zeros the same sign. */
    for (size_t i = 0; i < span->columns; i += LANES)
        store_floats(weights + i, (on_grid(load_floats(weights + i)) + 0.0F) * row_scale);
}

static void decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights)
{
    size_t columns = span->columns;
    for (size_t start = 0; start < span->count; start += columns) {
        float *row = weights + start;
        if (scheme->levels == LEVELS_TWO_LEVEL)
            decode_grid(scheme, span, start, row);
        else
            decode_integers(span->codes + start, columns, 1 << (scheme->bits - 1),
                            scheme->granularity == PER_TENSOR ? span->shared.scale
                                                              : span->scales[start / columns],
                            row);
        if (scheme->other_rotation)
            rotate_slowly(row, columns, scheme->other_rotation);
        else
            rotate(row, columns, row);
    }
}

const RotatedKernels PER_ISA(rotated_kernels) = {encode, decode, refit, rotate};
