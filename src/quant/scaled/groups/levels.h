/* For each kind of Levels: the level nearest to a position, which is a weight in units of its
 * scale, and the scales and offsets that can be stored. */
#pragma once

#include "quant/ggml/blocks.h"
#include "quant/scaled/bnb_levels.h"
#include "quant/scaled/groups/groups.h"
#include "quant/simd/float8.h"
#include "quant/simd/floats.h"

#define LLM_INT8_MAX 127.0F

/* Calls a function with its first argument as a constant, so that each kind gets its own loop. */
#define WITH_LEVELS(levels, function, ...)                                                         \
    switch (levels) {                                                                              \
    case LEVELS_SYMMETRIC:                                                                         \
        function(LEVELS_SYMMETRIC, __VA_ARGS__);                                                   \
        break;                                                                                     \
    case LEVELS_ZERO_POINT:                                                                        \
        function(LEVELS_ZERO_POINT, __VA_ARGS__);                                                  \
        break;                                                                                     \
    case LEVELS_AFFINE:                                                                            \
        function(LEVELS_AFFINE, __VA_ARGS__);                                                      \
        break;                                                                                     \
    case LEVELS_NF4:                                                                               \
        function(LEVELS_NF4, __VA_ARGS__);                                                         \
        break;                                                                                     \
    case LEVELS_FP4:                                                                               \
        function(LEVELS_FP4, __VA_ARGS__);                                                         \
        break;                                                                                     \
    case LEVELS_LLM_INT8:                                                                          \
        function(LEVELS_LLM_INT8, __VA_ARGS__);                                                    \
        break;                                                                                     \
    default:                                                                                       \
        function(LEVELS_FP8, __VA_ARGS__);                                                         \
    }

INLINE Floats with_sign(Floats size, Floats signs)
{
    return (Floats)((Ints)size | ((Ints)signs & ~MAGNITUDE_BITS));
}

/* 2^(bits - 1) and 2^bits - 1. */
INLINE float middle_code(const GroupSpec *spec)
{
    return (float)(1 << (spec->bits - 1));
}

INLINE float top_code(const GroupSpec *spec)
{
    return (float)((1 << spec->bits) - 1);
}

/* As roundf, for magnitudes below 2^22. Adding a whole half would carry 0.49999997 up. */
INLINE Ints round_away(Floats values)
{
    return to_ints(values + with_sign(splat(0x1.fffffep-2F), values));
}

/* For the search: close to a tie it may take the other neighbour. The fraction is a position's
 * place among the codes, less 7, and stays by the outermost code up to a magnitude of 1.8. */
INLINE Ints near_nf4_code(Floats position)
{
    Floats slope = greater(position * (8 / 0.381F), position * (7 / 0.381F));
    Floats place = slope / (position * position + 0.6363F / 0.381F);
    return (Ints)(place + (0x1.8p23F + 7)); /* in the low bits */
}

/* The curve takes midpoint k to between k and k + 1, which leaves one comparison. Ties go down, as
 * in bitsandbytes. */
INLINE Ints nf4_code(Floats position, const float midpoints[16])
{
    position = clamp(position, splat(-1), splat(1));
    Ints below = to_ints(position * 12.2F + 7 + magnitude(position) * (0.5F - 4.5F * position));
    return below - (position > look_up(midpoints, below));
}

INLINE void nf4_midpoints(float midpoints[16])
{
    for (size_t code = 0; code < 15; code++)
        midpoints[code] = (nf4_levels[code] + nf4_levels[code + 1]) / 2;
    midpoints[15] = 1;
}

/* In twelfths, FP4's magnitudes from 2 to 12 are the floats with one bit of fraction. */
INLINE Floats nearest_large_fp4(Floats twelfths)
{
    return (Floats)(((Ints)clamp(twelfths, splat(2), splat(12)) + (1 << 21)) & -(1 << 22));
}

INLINE Floats nearest_fp4_twelfths(Floats twelfths)
{
    Floats size = magnitude(twelfths);
    Floats small = (Floats)((size > 0.03125F) & (Ints)splat(0.0625F));
    return with_sign(pick(size > 1.03125F, nearest_large_fp4(size), small), twelfths);
}

INLINE Ints fp4_code(Floats position)
{
    Floats size = magnitude(position) * 12;
    /* 2, 3, 4, 6, 8 and 12 have codes 6, 7, 4, 5, 2 and 3. */
    Ints large = ((Ints)nearest_large_fp4(size) >> 22 & 7) ^ 6;
    Ints code = pick_ints(size > 1.03125F, large, (size > 0.03125F) & 1);
    return code | ((position < 0) & (code != 0) & 8);
}

/* entrenar's floor on an integer group's range. */
#define MIN_INTEGER_RANGE 1e-8F

typedef struct {
    Floats scale, offset;
} GroupScales;

INLINE Floats nearest_byte(Floats values, float least)
{
    return to_floats(round_away(clamp(values, splat(least), splat(255))));
}

/* Always positive. */
INLINE Floats stored_scale(const GroupSpec *spec, Floats scale)
{
    scale = greater(scale, splat(MIN_SCALE));
    switch (spec->storage) {
    case STORED_F16:
        return covering_positive_half(scale);
    case STORED_BF16:
        return nearest_bf16(scale);
    case STORED_BYTE:
        return nearest_byte(255 * scale / spec->nested_scale, 1) * spec->nested_scale / 255;
    default:
        return scale;
    }
}

INLINE Floats stored_offset(const GroupSpec *spec, Floats offset)
{
    switch (spec->storage) {
    case STORED_F16:
        return nearest_half(offset);
    case STORED_BF16:
        return nearest_bf16(offset);
    case STORED_BYTE:
        return nearest_byte((offset - spec->nested_min) / spec->nested_min_scale, 0) *
                   spec->nested_min_scale +
               spec->nested_min;
    default:
        return offset;
    }
}

INLINE Floats nearest_zero_point(const GroupSpec *spec, Floats position)
{
    return to_floats(round_away(clamp(position, splat(0), splat(top_code(spec)))));
}

/* The min/max formulas. */
INLINE GroupScales min_max_scales(const GroupSpec *spec, Floats least, Floats greatest)
{
    Floats peak = greater(-least, greatest), floor = splat(MIN_INTEGER_RANGE), scale;
    switch (spec->levels) {
    case LEVELS_SYMMETRIC:
        scale = greater(peak, floor) / (middle_code(spec) - 1);
        break;
    case LEVELS_ZERO_POINT:
        least = lesser(least, splat(0));
        scale = greater(greater(greatest, splat(0)) - least, floor) / top_code(spec);
        scale = stored_scale(spec, scale);
        return (GroupScales){scale, nearest_zero_point(spec, -least / scale)};
    case LEVELS_AFFINE:
        scale = (greatest - least) / top_code(spec);
        return (GroupScales){stored_scale(spec, pick(greatest > least, scale, splat(1))),
                             stored_offset(spec, least)};
    case LEVELS_FP8:
        scale = peak / E4M3_MAX;
        break;
    default:
        scale = peak;
    }
    return (GroupScales){.scale = stored_scale(spec, scale)};
}

static void span_ranges(const GroupSpec *spec, size_t count, GroupBatch *batch)
{
    for (size_t i = 0; i < count; i += LANES) {
        GroupScales found =
            min_max_scales(spec, load_floats(batch->least + i), load_floats(batch->greatest + i));
        store_floats(batch->scales + i, found.scale);
        store_floats(batch->offsets + i, found.offset);
    }
}
