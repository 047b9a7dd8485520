/* Turns weights into codes and back, under scales that are already chosen. A vector holds
 * neighbouring weights of one group. */
#pragma once

#include "quant/scaled/groups/group_kernels.h"
#include "quant/scaled/groups/levels.h"

#include <sys/param.h>

typedef struct {
    Floats scale, offset, middle, top;
    Floats inverse;
    const float *table;
} Ruler;

/* Whether to divide or multiply, and where ties go, is as in each kind's own library. */
INLINE Ints code_of(Levels levels, const Ruler *ruler, Floats weights)
{
    switch (levels) {
    case LEVELS_SYMMETRIC:
        return round_away(clamp(weights / ruler->scale, -ruler->middle, ruler->middle - 1)) +
               to_ints(ruler->middle);
    case LEVELS_ZERO_POINT:
        return round_away(clamp(weights / ruler->scale + ruler->offset, splat(0), ruler->top));
    case LEVELS_AFFINE:
        return round_away(clamp((weights - ruler->offset) / ruler->scale, splat(0), ruler->top));
    case LEVELS_NF4:
        return nf4_code(weights * ruler->inverse, ruler->table);
    case LEVELS_FP4:
        return fp4_code(weights * ruler->inverse);
    case LEVELS_LLM_INT8: {
        Floats position = weights * (ruler->inverse * LLM_INT8_MAX), limit = splat(LLM_INT8_MAX);
        return to_ints(nearest_integer(clamp(position, -limit, limit))) + 128;
    }
    default:
        return to_e4m3(weights / ruler->scale);
    }
}

INLINE Floats weight_of(Levels levels, const Ruler *ruler, Ints codes)
{
    switch (levels) {
    case LEVELS_SYMMETRIC:
        return (to_floats(codes) - ruler->middle) * ruler->scale;
    case LEVELS_ZERO_POINT:
        return (to_floats(codes) - ruler->offset) * ruler->scale;
    case LEVELS_AFFINE:
        return to_floats(codes) * ruler->scale + ruler->offset;
    case LEVELS_NF4:
    case LEVELS_FP4:
        return look_up(ruler->table, codes) * ruler->scale;
    case LEVELS_LLM_INT8:
        return to_floats(codes - 128) * ruler->scale / LLM_INT8_MAX;
    default:
        return from_e4m3(codes) * ruler->scale;
    }
}

INLINE void set_group(Levels levels, Scaling scaling, size_t group, Ruler *ruler)
{
    ruler->scale = splat(scaling.scales[group]);
    ruler->inverse = splat(1 / scaling.scales[group]);
    if (levels_have_offset(levels))
        ruler->offset = splat(scaling.offsets[group]);
}

INLINE void encode_some(Levels levels, const Ruler *ruler, const float *weights, size_t count,
                        uint8_t *codes)
{
    Floats wide = {0};
    memcpy(&wide, weights, count * sizeof(float));
    Bytes narrow = to_bytes(code_of(levels, ruler, wide));
    memcpy(codes, &narrow, count);
}

INLINE void decode_some(Levels levels, const Ruler *ruler, const uint8_t *codes, size_t count,
                        float *weights)
{
    Bytes narrow = {0};
    memcpy(&narrow, codes, count);
    Floats wide = weight_of(levels, ruler, from_bytes(narrow));
    memcpy(weights, &wide, count * sizeof(float));
}

/* A group's last vector runs over into the next group, which then writes over it. */
INLINE void encode_as(Levels levels, Ruler ruler, Scaling scaling, const float *weights,
                      size_t count, uint8_t *codes, const float *next)
{
    for (size_t start = 0, group = 0; start < count; start += scaling.length, group++) {
        set_group(levels, scaling, group, &ruler);
        size_t end = MIN(start + scaling.length, count), i = start;
        for (size_t whole = MIN(end, count - MIN(count, LANES - 1)); i < whole; i += LANES) {
            __builtin_prefetch(next + i, 0, 2);
            encode_some(levels, &ruler, weights + i, LANES, codes + i);
        }
        if (i < end)
            encode_some(levels, &ruler, weights + i, end - i, codes + i);
    }
}

INLINE void decode_as(Levels levels, Ruler ruler, Scaling scaling, const uint8_t *codes,
                      size_t count, float *weights)
{
    for (size_t start = 0, group = 0; start < count; start += scaling.length, group++) {
        set_group(levels, scaling, group, &ruler);
        size_t end = MIN(start + scaling.length, count), i = start;
        for (size_t whole = MIN(end, count - MIN(count, LANES - 1)); i < whole; i += LANES)
            decode_some(levels, &ruler, codes + i, LANES, weights + i);
        if (i < end)
            decode_some(levels, &ruler, codes + i, end - i, weights + i);
    }
}

INLINE Ruler ruler_of(const GroupSpec *spec, const float *table)
{
    return (Ruler){
        .middle = splat(middle_code(spec)), .top = splat(top_code(spec)), .table = table};
}

static void encode_groups(const GroupSpec *spec, Scaling scaling, const float *weights,
                          size_t count, uint8_t *codes, const float *next)
{
    float midpoints[16];
    nf4_midpoints(midpoints);
    Ruler ruler = ruler_of(spec, midpoints);
    WITH_LEVELS(spec->levels, encode_as, ruler, scaling, weights, count, codes, next);
}

static void decode_groups(const GroupSpec *spec, Scaling scaling, const uint8_t *codes,
                          size_t count, float *weights)
{
    Ruler ruler = ruler_of(spec, spec->levels == LEVELS_FP4 ? fp4_levels : nf4_levels);
    WITH_LEVELS(spec->levels, decode_as, ruler, scaling, codes, count, weights);
}
