/* The nearest line that a type can store, a group in each lane. */
#pragma once

#include "quant/ggml/scales.h"
#include "quant/matrix/quantized_matrix.h"
#include "quant/simd/floats.h"

INLINE Floats snap_number(const Ladder *ladder, Snap snap, Floats value, Floats unit)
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
        return unit * nearest_integer(clamp(quotient(value, unit), splat(ladder->lowest_multiple),
                                            splat(ladder->highest_multiple)));
    default:
        return splat(0);
    }
}

INLINE Floats snap_step(const Ladder *ladder, Floats step, Floats unit)
{
    if (!ladder->signed_steps)
        step = greater(step, splat(LEAST_SCALE));
    return snap_number(ladder, ladder->step_snap, step, unit);
}

/* `step` is one that can be stored. */
INLINE Floats snap_offset(const Ladder *ladder, Floats offset, Floats step, Floats unit)
{
    if (ladder->offset_snap != SNAP_ZERO_POINT)
        return snap_number(ladder, ladder->offset_snap, offset, unit);
    return -step * nearest_integer(clamp(-offset / step, splat(0), splat(ladder->highest)));
}

static void snap_lines(Lattice *lattice, size_t first_group, size_t count)
{
    for (size_t first = first_group, end = first + count; first < end; first += LANES) {
        size_t some = end - first < LANES ? end - first : LANES;
        Line line = {splat(1), splat(0)}, units = line;
        for (size_t lane = 0; lane < some; lane++) {
            size_t block = (first + lane) * lattice->group / LARGE_BLOCK;
            line.step[lane] = lattice->steps[first + lane];
            line.offset[lane] = lattice->offsets[first + lane];
            units.step[lane] = lattice->step_units[block];
            units.offset[lane] = lattice->offset_units[block];
        }
        line.step = snap_step(&lattice->ladder, line.step, units.step);
        line.offset = snap_offset(&lattice->ladder, line.offset, line.step, units.offset);
        memcpy(lattice->steps + first, &line.step, some * sizeof(float));
        memcpy(lattice->offsets + first, &line.offset, some * sizeof(float));
    }
}
