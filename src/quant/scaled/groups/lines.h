/* Scales and offsets as they can be stored, a group in each lane. */
#pragma once

#include "quant/ggml/blocks.h"
#include "quant/scaled/groups/levels.h"
#include "quant/simd/floats.h"

/* entrenar's floor on an integer group's range. */
#define LEAST_INTEGER_RANGE 1e-8F

typedef struct {
    Floats scale, offset;
} Lines;

INLINE Floats nearest_f16(Floats values)
{
    return from_halves(to_halves(clamp(values, splat(-HALF_MAX), splat(HALF_MAX))));
}

INLINE Floats nearest_byte(Floats values, float least)
{
    return to_floats(round_away(clamp(values, splat(least), splat(255))));
}

/* Always positive. */
INLINE Floats stored_scale(const Scheme *scheme, Floats scale)
{
    scale = greater(scale, splat(LEAST_SCALE));
    switch (scheme->storage) {
    case STORED_F16: {
        /* Subnormal halves are coarse, and rounding down would clip the large weights. */
        Floats nearest = nearest_f16(scale);
        return pick((nearest < scale) & (nearest < 0x1p-14F), nearest + 0x1p-24F, nearest);
    }
    case STORED_BF16:
        return nearest_bf16(scale);
    case STORED_BYTE:
        return nearest_byte(255 * scale / scheme->run_scale, 1) * scheme->run_scale / 255;
    default:
        return scale;
    }
}

INLINE Floats stored_offset(const Scheme *scheme, Floats offset)
{
    switch (scheme->storage) {
    case STORED_F16:
        return nearest_f16(offset);
    case STORED_BF16:
        return nearest_bf16(offset);
    case STORED_BYTE:
        return nearest_byte((offset - scheme->offset_least) / scheme->offset_step, 0) *
                   scheme->offset_step +
               scheme->offset_least;
    default:
        return offset;
    }
}

INLINE Floats nearest_zero_point(const Scheme *scheme, Floats position)
{
    return to_floats(round_away(clamp(position, splat(0), splat(top_code(scheme)))));
}

/* The min/max formulas. */
INLINE Lines spanning_lines(const Scheme *scheme, Floats least, Floats greatest)
{
    Floats peak = greater(-least, greatest), floor = splat(LEAST_INTEGER_RANGE), scale;
    switch (scheme->levels) {
    case LEVELS_SYMMETRIC:
        scale = greater(peak, floor) / (middle_code(scheme) - 1);
        break;
    case LEVELS_ZERO_POINT:
        least = lesser(least, splat(0));
        scale = greater(greater(greatest, splat(0)) - least, floor) / top_code(scheme);
        scale = stored_scale(scheme, scale);
        return (Lines){scale, nearest_zero_point(scheme, -least / scale)};
    case LEVELS_AFFINE:
        scale = (greatest - least) / top_code(scheme);
        return (Lines){stored_scale(scheme, pick(greatest > least, scale, splat(1))),
                       stored_offset(scheme, least)};
    case LEVELS_FP8:
        scale = peak / E4M3_MAX;
        break;
    default:
        scale = peak;
    }
    return (Lines){.scale = stored_scale(scheme, scale)};
}

static void span_ranges(const Scheme *scheme, size_t count, Batch *batch)
{
    for (size_t i = 0; i < count; i += LANES) {
        Lines lines =
            spanning_lines(scheme, load_floats(batch->least + i), load_floats(batch->greatest + i));
        store_lanes(batch->scales + i, LANES, lines.scale);
        store_lanes(batch->offsets + i, LANES, lines.offset);
    }
}
