#include "quant/scaled/groups/double_quant.h"

#include "quant/scaled/bnb_levels.h"
#include "quant/scaled/groups/group_kernels.h"

#include <glib.h>
#include <math.h>
#include <string.h>

static uint8_t nearest_byte(float position)
{
    return (uint8_t)(CLAMP(position, 0, 255) + 0.5F);
}

/* The offsets are one affine group of 8 bits. It is moved to hold zero exactly where a group of
 * zeros needs that. */
static void span_offsets(Scheme *scheme, const Batch *batch, size_t count)
{
    float least = batch->least[0], greatest = least;
    bool needs_zero = false;
    for (size_t i = 0; i < count; i++) {
        least = MIN(least, batch->least[i]);
        greatest = MAX(greatest, batch->least[i]);
        needs_zero |= batch->least[i] == 0 && batch->greatest[i] == 0;
    }
    scheme->offset_step = greatest > least ? MAX((greatest - least) / 255, LEAST_SCALE) : 1;
    scheme->offset_least = least;
    if (needs_zero && least < 0) {
        scheme->offset_step = MAX((greatest - least) / 254, LEAST_SCALE);
        scheme->offset_least = -ceilf(-least / scheme->offset_step) * scheme->offset_step;
    }
}

void double_quant_prepare(Scheme *scheme, Batch *batch, size_t count)
{
    if (levels_are_table(scheme->levels))
        return;
    group_kernels()->span(scheme, count, batch);
    float greatest = LEAST_SCALE;
    for (size_t i = 0; i < count; i++) {
        /* A constant affine group's scale of 1 means nothing, and would drown the others. */
        if (scheme->levels != LEVELS_AFFINE || batch->greatest[i] > batch->least[i])
            greatest = MAX(greatest, batch->scales[i]);
    }
    scheme->storage = STORED_BYTE;
    scheme->run_scale = greatest;
    if (scheme->levels == LEVELS_AFFINE)
        span_offsets(scheme, batch, count);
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
    const float *levels = coding_scale_levels();
    float peak = LEAST_SCALE;
    for (size_t i = 0; i < count; i++)
        peak = MAX(peak, fabsf(scales[i] - mean));
    float positions[CODING_RUN];
    for (size_t i = 0; i < count; i++)
        positions[i] = (scales[i] - mean) / peak;
    find_levels_below(levels, positions, count, codes);
    for (size_t i = 0; i < count; i++) {
        size_t code = MIN(codes[i], 254);
        code += positions[i] - levels[code] > levels[code + 1] - positions[i];
        /* A small group's scale must not come back as zero. */
        while (code < 255 && levels[code] * peak + mean < LEAST_SCALE)
            code++;
        codes[i] = (uint8_t)code;
        scales[i] = levels[code] * peak + mean;
    }
    return peak;
}

void double_quant_store(const Scheme *scheme, Batch *batch, size_t count, Coded *coded, size_t run)
{
    uint8_t *codes = coded->scale_codes + run * CODING_RUN;
    if (levels_are_table(scheme->levels)) {
        coded->run_scales[run] =
            store_table_scales(batch->scales, count, coded->shared.scale_mean, codes);
        return;
    }
    coded->run_scales[run] = scheme->run_scale;
    for (size_t i = 0; i < count; i++)
        codes[i] = nearest_byte(batch->scales[i] * (255 / scheme->run_scale));
    if (scheme->levels != LEVELS_AFFINE)
        return;
    codes = coded->offset_codes + run * CODING_RUN;
    coded->run_offset_steps[run] = scheme->offset_step;
    coded->run_offset_leasts[run] = scheme->offset_least;
    for (size_t i = 0; i < count; i++) {
        codes[i] = nearest_byte((batch->offsets[i] - scheme->offset_least) / scheme->offset_step);
        batch->offsets[i] = (float)codes[i] * scheme->offset_step + scheme->offset_least;
    }
}
