/* The nearest line that a type can store, a group in each lane. */
#pragma once

#include "quant/ggml/scales.h"
#include "quant/matrix/quantized_matrix.h"
#include "quant/simd/floats.h"

INLINE Floats snap_number(const ScaleLadder *ladder, Snap snap, Floats value, Floats d)
{
    switch (snap) {
    case SNAP_F16:
        return covering_half(value);
    case SNAP_BF16:
        return nearest_bf16(value);
    case SNAP_POWER:
        return power_below(value * (4.0F / 3));
    case SNAP_E4M3:
        return ladder->tensor_scale *
               greater(nearest_e4m3(value / ladder->tensor_scale), splat(E4M3_LEAST));
    case SNAP_F32:
        return value;
    case SNAP_MULTIPLE:
        return d * nearest_integer(clamp(quotient(value, d), splat(ladder->lowest_multiple),
                                         splat(ladder->highest_multiple)));
    default:
        return splat(0);
    }
}

INLINE Floats snap_step(const ScaleLadder *ladder, Floats scale, Floats d)
{
    if (!ladder->signed_steps)
        scale = greater(scale, splat(MIN_SCALE));
    return snap_number(ladder, ladder->step_snap, scale, d);
}

/* `scale` is one that can be stored. */
INLINE Floats snap_offset(const ScaleLadder *ladder, Floats min, Floats scale, Floats d)
{
    if (ladder->offset_snap != SNAP_ZERO_POINT)
        return snap_number(ladder, ladder->offset_snap, min, d);
    return -scale * nearest_integer(clamp(-min / scale, splat(0), splat(ladder->highest)));
}

static void snap_lines(QuantizedMatrix *matrix, size_t first_group, size_t count)
{
    for (size_t first = first_group, end = first + count; first < end; first += LANES) {
        size_t some = end - first < LANES ? end - first : LANES;
        ScaleMins line = {splat(1), splat(0)}, units = line;
        for (size_t lane = 0; lane < some; lane++) {
            size_t block = (first + lane) * matrix->group / SUPER_BLOCK;
            line.scale[lane] = matrix->scales[first + lane];
            line.min[lane] = matrix->offsets[first + lane];
            units.scale[lane] = matrix->d[block];
            units.min[lane] = matrix->dmin[block];
        }
        line.scale = snap_step(&matrix->ladder, line.scale, units.scale);
        line.min = snap_offset(&matrix->ladder, line.min, line.scale, units.min);
        memcpy(matrix->scales + first, &line.scale, some * sizeof(float));
        memcpy(matrix->offsets + first, &line.min, some * sizeof(float));
    }
}
