/* The kernels of groups.h, compiled once for each instruction set. */
#include "quant/ggml/tile.h"
#include "quant/scaled/groups/groups.h"
#include "quant/scaled/groups/levels.h"
#include "quant/scaled/groups/search.h"

#include <sys/param.h>

/* Each group's least and greatest weight, which no order of comparison changes. */

/* Leaves LANES candidates for each extreme. */
INLINE void narrow_extremes(const float *weights, size_t length, Floats *least, Floats *greatest)
{
    Floats last = splat(weights[0]);
    if (length >= LANES)
        last = load_floats(weights + length - LANES);
    else
        for (size_t i = 1; i < length; i++)
            last[i] = weights[i];
    Floats low = last, high = last;
    size_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES) {
        Floats one = load_floats(weights + i), other = load_floats(weights + i + LANES);
        low = lesser(low, lesser(one, other));
        high = greater(high, greater(one, other));
    }
    if (i + LANES < length) {
        low = lesser(low, load_floats(weights + i));
        high = greater(high, load_floats(weights + i));
    }
    *least = low;
    *greatest = high;
}

static void find_extremes(Groups groups, GroupBatch *batch, size_t first)
{
    Floats lows[LANES] = {0}, highs[LANES] = {0}, low[LANES], high[LANES];
    for (size_t done = 0; done < groups.count; done += LANES) {
        size_t some = MIN(LANES, groups.count - done);
        for (size_t k = 0; k < some; k++)
            narrow_extremes(groups.weights + (done + k) * groups.length, groups.length, &lows[k],
                            &highs[k]);
        tile_load((const float *)lows, LANES, low);
        tile_load((const float *)highs, LANES, high);
        Floats least = low[0], greatest = high[0];
        UNROLLED
        for (size_t k = 1; k < LANES; k++) {
            least = lesser(least, low[k]);
            greatest = greater(greatest, high[k]);
        }
        /* Adding zero drops the sign of a zero, which does depend on the order. */
        store_lanes(batch->least + first + done, some, least + 0.0F);
        store_lanes(batch->greatest + first + done, some, greatest + 0.0F);
    }
}

/* Weights to codes and back, under scales that are already chosen. A vector holds neighbouring
 * weights of one group. */

typedef struct {
    Floats scale, offset, middle, top;
    Floats inverse;
    const float *table;
} LaneScheme;

/* Whether to divide or multiply, and where ties go, is as in each kind's own library. */
INLINE Ints code_of(Levels levels, const LaneScheme *lane, Floats weights)
{
    switch (levels) {
    case LEVELS_SYMMETRIC:
        return round_away(clamp(weights / lane->scale, -lane->middle, lane->middle - 1)) +
               to_ints(lane->middle);
    case LEVELS_ZERO_POINT:
        return round_away(clamp(weights / lane->scale + lane->offset, splat(0), lane->top));
    case LEVELS_AFFINE:
        return round_away(clamp((weights - lane->offset) / lane->scale, splat(0), lane->top));
    case LEVELS_NF4:
        return nf4_code(weights * lane->inverse, lane->table);
    case LEVELS_FP4:
        return fp4_code(weights * lane->inverse);
    case LEVELS_LLM_INT8: {
        Floats position = weights * (lane->inverse * LLM_INT8_MAX), limit = splat(LLM_INT8_MAX);
        return to_ints(nearest_integer(clamp(position, -limit, limit))) + 128;
    }
    default:
        return to_e4m3(weights / lane->scale);
    }
}

INLINE Floats weight_of(Levels levels, const LaneScheme *lane, Ints codes)
{
    switch (levels) {
    case LEVELS_SYMMETRIC:
        return (to_floats(codes) - lane->middle) * lane->scale;
    case LEVELS_ZERO_POINT:
        return (to_floats(codes) - lane->offset) * lane->scale;
    case LEVELS_AFFINE:
        return to_floats(codes) * lane->scale + lane->offset;
    case LEVELS_NF4:
    case LEVELS_FP4:
        return look_up(lane->table, codes) * lane->scale;
    case LEVELS_LLM_INT8:
        return to_floats(codes - 128) * lane->scale / LLM_INT8_MAX;
    default:
        return from_e4m3(codes) * lane->scale;
    }
}

INLINE void set_group(Levels levels, Scaling scaling, size_t group, LaneScheme *lane)
{
    lane->scale = splat(scaling.scales[group]);
    lane->inverse = splat(1 / scaling.scales[group]);
    if (levels_have_offset(levels))
        lane->offset = splat(scaling.offsets[group]);
}

/* A group's last vector runs over into the next group, which then writes over it. */
INLINE void encode_as(Levels levels, LaneScheme lane, Scaling scaling, const float *weights,
                      size_t count, uint8_t *codes, const float *next)
{
    for (size_t start = 0, group = 0; start < count; start += scaling.length, group++) {
        set_group(levels, scaling, group, &lane);
        size_t end = MIN(start + scaling.length, count), i = start;
        for (size_t whole = MIN(end, count - MIN(count, LANES - 1)); i < whole; i += LANES) {
            __builtin_prefetch(next + i, 0, 2);
            store_bytes(codes + i, LANES, code_of(levels, &lane, load_lanes(weights + i, LANES)));
        }
        if (i < end)
            store_bytes(codes + i, end - i,
                        code_of(levels, &lane, load_lanes(weights + i, end - i)));
    }
}

INLINE void decode_as(Levels levels, LaneScheme lane, Scaling scaling, const uint8_t *codes,
                      size_t count, float *weights)
{
    for (size_t start = 0, group = 0; start < count; start += scaling.length, group++) {
        set_group(levels, scaling, group, &lane);
        size_t end = MIN(start + scaling.length, count), i = start;
        for (size_t whole = MIN(end, count - MIN(count, LANES - 1)); i < whole; i += LANES)
            store_lanes(weights + i, LANES, weight_of(levels, &lane, load_bytes(codes + i, LANES)));
        if (i < end)
            store_lanes(weights + i, end - i,
                        weight_of(levels, &lane, load_bytes(codes + i, end - i)));
    }
}

INLINE LaneScheme lane_scheme_of(const GroupSpec *spec, const float *table)
{
    return (LaneScheme){
        .middle = splat(middle_code(spec)), .top = splat(top_code(spec)), .table = table};
}

static void encode_groups(const GroupSpec *spec, Scaling scaling, const float *weights,
                          size_t count, uint8_t *codes, const float *next)
{
    float midpoints[16];
    nf4_midpoints(midpoints);
    LaneScheme lane = lane_scheme_of(spec, midpoints);
    WITH_LEVELS(spec->levels, encode_as, lane, scaling, weights, count, codes, next);
}

static void decode_groups(const GroupSpec *spec, Scaling scaling, const uint8_t *codes,
                          size_t count, float *weights)
{
    LaneScheme lane = lane_scheme_of(spec, spec->levels == LEVELS_FP4 ? fp4_levels : nf4_levels);
    WITH_LEVELS(spec->levels, decode_as, lane, scaling, codes, count, weights);
}

const GroupKernels PER_ISA(group_kernels) = {find_extremes, span_ranges, search_groups,
                                             encode_groups, decode_groups};
