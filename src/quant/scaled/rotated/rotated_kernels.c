/* Encodes and decodes rotated codings a row at a time. */
#include "quant/scaled/rotated/rotated_kernels.h"

#include "quant/scaled/rotated/hadamard.h"
#include "quant/scaled/rotated/row_refit.h"
#include "quant/scaled/rotated/two_level_search.h"
#include "quant/simd/floats.h"

/* Smaller rows are scaled as if this were their peak, so that every scale has a finite inverse. */
#define LEAST_PEAK 0x1p-90F

static Row row_of(const float *weights, size_t length)
{
    return (Row){weights, length, fmaxf(floats_peak(weights, length), LEAST_PEAK)};
}

static void refit(const float *weights, Coded *coded)
{
    size_t columns = coded->columns;
    for (size_t index = 0, start = 0; start < coded->count; index++, start += columns)
        coded->scales[index] =
            row_round_and_refit(row_of(weights + start, columns), coded->codes + start);
}

static void encode(const Coding *coding, const float *weights, Coded *coded, float *scratch)
{
    size_t columns = coded->columns;
    bool search = coding->range != RANGE_MINMAX;
    float *spare = scratch + columns + ROTATED_PADDING;
    memset(scratch + columns, 0, ROTATED_PADDING * sizeof(float));
    for (size_t index = 0, start = 0; start < coded->count; index++, start += columns) {
        rotate(weights + start, columns, scratch);
        Row row = row_of(scratch, columns);
        uint8_t *codes = coded->codes + start;
        if (coding->levels != LEVELS_GRID) {
            coded->scales[index] = row_encode(coding, &row, codes);
            continue;
        }
        float *scales = coded->scales + start / coding->group;
        coded->row_scales[index] =
            coding->bits == 4 ? grid_encode(&codebook_grid, &row, search, spare, scales, codes)
                              : grid_encode(&uniform_grid, &row, search, spare, scales, codes);
    }
}

static void decode_steps(const uint8_t *restrict codes, size_t count, int zero, float step,
                         float *restrict weights)
{
    size_t done = 0;
    for (; done + PARTIAL_SUMS <= count; done += PARTIAL_SUMS)
        for (size_t i = 0; i < PARTIAL_SUMS; i++)
            weights[done + i] = (float)(codes[done + i] - zero) * step;
    for (; done < count; done++)
        weights[done] = (float)(codes[done] - zero) * step;
}

static void decode_grid(const Coding *coding, const Coded *coded, size_t start, float *weights)
{
    float row_scale = coded->row_scales[start / coded->columns];
    const float *codebook = coded->codebook     ? coded->codebook
                            : coding->bits == 4 ? rotated_codebook
                                                : NULL;
    for (size_t first = 0; first < coded->columns; first += coding->group) {
        const uint8_t *codes = coded->codes + start + first;
        float scale = coded->scales[(start + first) / coding->group];
        if (!codebook)
            decode_steps(codes, coding->group, 1 << (coding->bits - 1), scale, weights + first);
        for (size_t i = 0; codebook && i < coding->group; i++)
            weights[first + i] = codebook[codes[i]] * scale;
    }
    /* Adding zero gives every instruction set's zeros the same sign. */
    for (size_t i = 0; i < coded->columns; i += LANES)
        row_store(weights + i, (on_grid(row_load(weights + i)) + 0.0F) * row_scale);
}

static void decode(const Coding *coding, const Coded *coded, float *weights)
{
    size_t columns = coded->columns;
    for (size_t start = 0; start < coded->count; start += columns) {
        float *row = weights + start;
        if (coding->levels == LEVELS_GRID)
            decode_grid(coding, coded, start, row);
        else
            decode_steps(coded->codes + start, columns, 1 << (coding->bits - 1),
                         coding->grain == GRAIN_TENSOR ? coded->shared.scale
                                                       : coded->scales[start / columns],
                         row);
        if (coding->other_rotation)
            rotate_slowly(row, columns, coding->other_rotation);
        else
            rotate(row, columns, row);
    }
}

const RotatedKernels PER_ISA(rotated_kernels) = {encode, decode, refit, rotate};
