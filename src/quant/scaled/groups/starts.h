/* Where the search starts. A start says how far to pull in each end of a group's range. */
#pragma once

#include "quant/scaled/groups/lines.h"

enum { MAX_STARTS = 4 };

/* At 0 an extreme weight lands on the outermost level, and at 1 it is clipped by a full reach. */
typedef struct {
    float low, high;
} Start;

typedef struct {
    size_t few, count; /* a quick search tries only the first few */
    Start starts[MAX_STARTS];
} Starts;

typedef struct {
    Floats least, greatest, mean, deviation;
} GroupMoments;

/* Chosen one at a time, for the most error removed on SmolLM2's weights. */
static const Starts starts_by_levels[] = {
    [LEVELS_SYMMETRIC] = {4, 4, {{0.6F, 0.6F}, {0.9F, 0.9F}, {0.3F, 0.3F}, {0, 0}}},
    [LEVELS_ZERO_POINT] = {4, 4, {{0.5F, 0.5F}, {0.75F, 0.75F}, {0.3F, 0.3F}, {-0.2F, -0.2F}}},
    [LEVELS_AFFINE] = {2, 4, {{0, 0.45F}, {0.45F, 0}, {0.4F, 0.4F}, {0.8F, 0.8F}}},
    [LEVELS_NF4] = {2, 3, {{0.3F, 0.3F}, {-0.3F, -0.3F}, {0.6F, 0.6F}}},
    [LEVELS_FP4] = {3, 3, {{0.4F, 0.4F}, {0.2F, 0.2F}, {-0.2F, -0.2F}}},
    [LEVELS_LLM_INT8] = {3, 3, {{0.3F, 0.3F}, {0.6F, 0.6F}, {1, 1}}},
    [LEVELS_FP8] = {3, 3, {{-2.2F, -2.2F}, {-3.4F, -3.4F}, {-3.1F, -3.1F}}},
};

/* Half the span of the levels that best fit a normal distribution, in deviations, by bits. */
static const float normal_spans[] = {0, 0.80F, 1.49F, 2.05F, 2.51F, 2.92F, 3.28F, 3.61F, 3.93F};

/* How far an end may be clipped: to where normal weights would want it, and at least a step. */
INLINE Floats reach(const GroupSpec *spec, const GroupMoments *shape, Floats distance, Floats step)
{
    Floats normal = distance - normal_spans[spec->bits] * shape->deviation;
    return lesser(greater(normal, step), 0.9F * distance);
}

INLINE GroupScales start_with_offset(const GroupSpec *spec, const GroupMoments *shape, Start start)
{
    bool affine = spec->levels == LEVELS_AFFINE;
    float per_code = 1 / top_code(spec);
    Floats least = affine ? shape->least : lesser(shape->least, splat(0));
    Floats greatest = affine ? shape->greatest : greater(shape->greatest, splat(0));
    Floats step = (greatest - least) * per_code;
    least += start.low * reach(spec, shape, shape->mean - least, step);
    greatest -= start.high * reach(spec, shape, greatest - shape->mean, step);
    Floats scale = stored_scale(spec, (greatest - least) * per_code);
    return (GroupScales){scale, affine ? stored_offset(spec, least)
                                       : nearest_zero_point(spec, -least / scale)};
}

INLINE GroupScales start_lines(const GroupSpec *spec, const GroupMoments *shape, Start start)
{
    Floats peak = greater(-shape->least, shape->greatest), scale;
    switch (spec->levels) {
    case LEVELS_ZERO_POINT:
    case LEVELS_AFFINE:
        return start_with_offset(spec, shape, start);
    case LEVELS_SYMMETRIC: {
        /* There is one more level below zero than above. */
        float middle = middle_code(spec), half_span = middle - 0.5F;
        Floats step = greater(shape->least * (-1 / middle), shape->greatest * (1 / (middle - 1)));
        scale = step - start.high / half_span * reach(spec, shape, step * half_span, step);
        break;
    }
    case LEVELS_LLM_INT8:
        scale = peak - start.high * reach(spec, shape, peak, peak * (1 / LLM_INT8_MAX));
        break;
    case LEVELS_FP8:
        scale = peak * ((1 - start.high / 4) / E4M3_MAX);
        break;
    default:
        scale = peak * (1 - start.high / 4);
    }
    return (GroupScales){.scale = stored_scale(spec, scale)};
}
