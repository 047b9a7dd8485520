/* Double quantization (Dettmers et al. 2023, QLoRA): the scales and offsets of each run of
 * NESTED_BLOCK groups are stored in a byte each. QuantizedSpan has the formulas. */
#include "quant/scaled/bnb_levels.h"
#include "quant/scaled/groups/groups.h"

#include <glib.h>
#include <math.h>
#include <string.h>

static uint8_t nearest_byte(float position)
{
    return (uint8_t)(CLAMP(position, 0, 255) + 0.5F);
}

/* The offsets are one affine group of 8 bits. It is moved to hold zero exactly where a group of
 * zeros needs that. */
static void span_offsets(GroupSpec *spec, const GroupBatch *batch, size_t count)
{
    float least = batch->least[0], greatest = least;
    bool needs_zero = false;
    for (size_t i = 0; i < count; i++) {
        least = MIN(least, batch->least[i]);
        greatest = MAX(greatest, batch->least[i]);
        needs_zero |= batch->least[i] == 0 && batch->greatest[i] == 0;
    }
    spec->nested_min_scale = greatest > least ? MAX((greatest - least) / 255, MIN_SCALE) : 1;
    spec->nested_min = least;
    if (needs_zero && least < 0) {
        spec->nested_min_scale = MAX((greatest - least) / 254, MIN_SCALE);
        spec->nested_min = -ceilf(-least / spec->nested_min_scale) * spec->nested_min_scale;
    }
}

void double_quant_prepare(GroupSpec *spec, GroupBatch *batch, size_t count)
{
    if (levels_are_table(spec->levels))
        return;
    group_kernels()->span(spec, count, batch);
    float greatest = MIN_SCALE;
    for (size_t i = 0; i < count; i++) {
        /* A constant affine group's scale of 1 means nothing, and would drown the others. */
        if (spec->levels != LEVELS_AFFINE || batch->greatest[i] > batch->least[i])
            greatest = MAX(greatest, batch->scales[i]);
    }
    spec->storage = STORED_BYTE;
    spec->nested_scale = greatest;
    if (spec->levels == LEVELS_AFFINE)
        span_offsets(spec, batch, count);
}

/* The binary searches advance together, so that none waits for its own last step. */
static void find_levels_below(const float *levels, const float *positions, size_t count,
                              uint8_t *codes)
{
    memset(codes, 0, count);
    for (unsigned stride = 128; stride > 0; stride /= 2) {
        for (size_t i = 0; i < count; i++)
            codes[i] = (uint8_t)(codes[i] + (levels[codes[i] + stride] <= positions[i]) * stride);
    }
}

/* Returns the run's scale. */
static float store_table_scales(float *scales, size_t count, float mean, uint8_t *codes)
{
    const float *levels = bnb_nested_levels();
    float peak = MIN_SCALE;
    for (size_t i = 0; i < count; i++)
        peak = MAX(peak, fabsf(scales[i] - mean));
    float positions[NESTED_BLOCK];
    for (size_t i = 0; i < count; i++)
        positions[i] = (scales[i] - mean) / peak;
    find_levels_below(levels, positions, count, codes);
    for (size_t i = 0; i < count; i++) {
        size_t code = MIN(codes[i], 254);
        code += positions[i] - levels[code] > levels[code + 1] - positions[i];
        /* A small group's scale must not come back as zero. */
        while (code < 255 && levels[code] * peak + mean < MIN_SCALE)
            code++;
        codes[i] = (uint8_t)code;
        scales[i] = levels[code] * peak + mean;
    }
    return peak;
}

void double_quant_store(const GroupSpec *spec, GroupBatch *batch, size_t count, QuantizedSpan *span,
                        size_t run)
{
    uint8_t *codes = span->scale_codes + run * NESTED_BLOCK;
    if (levels_are_table(spec->levels)) {
        span->nested_scales[run] =
            store_table_scales(batch->scales, count, span->shared.scale_mean, codes);
        return;
    }
    span->nested_scales[run] = spec->nested_scale;
    for (size_t i = 0; i < count; i++)
        codes[i] = nearest_byte(batch->scales[i] * (255 / spec->nested_scale));
    if (spec->levels != LEVELS_AFFINE)
        return;
    codes = span->offset_codes + run * NESTED_BLOCK;
    span->nested_min_scales[run] = spec->nested_min_scale;
    span->nested_mins[run] = spec->nested_min;
    for (size_t i = 0; i < count; i++) {
        codes[i] = nearest_byte((batch->offsets[i] - spec->nested_min) / spec->nested_min_scale);
        batch->offsets[i] = (float)codes[i] * spec->nested_min_scale + spec->nested_min;
    }
}
