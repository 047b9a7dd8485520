/* Scales and offsets as they can be stored, a group in each lane. */
#pragma once

#include "quant/ggml/blocks.h"
#include "quant/scaled/groups/levels.h"
#include "quant/simd/floats.h"

/* entrenar's floor on an integer group's range. */
#define MIN_INTEGER_RANGE 1e-8F

typedef struct {
    Floats scale, offset;
} GroupScales;

INLINE Floats nearest_f16(Floats values)
{
    return from_halves(to_halves(clamp(values, splat(-HALF_MAX), splat(HALF_MAX))));
}

INLINE Floats nearest_byte(Floats values, float least)
{
    return to_floats(round_away(clamp(values, splat(least), splat(255))));
}

/* Always positive. */
INLINE Floats stored_scale(const GroupSpec *spec, Floats scale)
{
    scale = greater(scale, splat(MIN_SCALE));
    switch (spec->storage) {
    case STORED_F16: {
        /* Subnormal halves are coarse, and rounding down would clip the large weights. */
        Floats nearest = nearest_f16(scale);
        return pick((nearest < scale) & (nearest < 0x1p-14F), nearest + 0x1p-24F, nearest);
    }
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
        return nearest_f16(offset);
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
INLINE GroupScales spanning_lines(const GroupSpec *spec, Floats least, Floats greatest)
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
        GroupScales lines =
            spanning_lines(spec, load_floats(batch->least + i), load_floats(batch->greatest + i));
        store_lanes(batch->scales + i, LANES, lines.scale);
        store_lanes(batch->offsets + i, LANES, lines.offset);
    }
}
