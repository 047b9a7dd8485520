/* RANGE_MSE: looks for the scale and offset that cost least, a group in each lane.
 *
 * Each start clips the ends of the group's range by some amount, and is then refitted
 * (error_sums.h). The cost is the squared error with more weight on the group's two extremes and,
 * for affine levels, on zero: a language model suffers most there. Whatever wins has no more plain
 * squared error than min/max. */
#pragma once

#include "quant/scaled/groups/error_sums.h"
#include "quant/scaled/groups/levels.h"

enum { MAX_STARTS = 4 };

/* At 0 an extreme weight lands on the outermost level, and at 1 it is clipped by a full reach. */
typedef struct {
    float low, high;
} ClipStart;

typedef struct {
    size_t few, count; /* a quick search tries only the first few */
    ClipStart starts[MAX_STARTS];
} ClipStarts;

typedef struct {
    Floats least, greatest, mean, deviation;
} GroupMoments;

/* Chosen one at a time, for the most error removed on SmolLM2's weights. */
static const ClipStarts starts_by_levels[] = {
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
INLINE Floats reach(const GroupSpec *spec, const GroupMoments *moments, Floats distance,
                    Floats step)
{
    Floats normal = distance - normal_spans[spec->bits] * moments->deviation;
    return lesser(greater(normal, step), 0.9F * distance);
}

INLINE GroupScales start_with_offset(const GroupSpec *spec, const GroupMoments *moments,
                                     ClipStart start)
{
    bool affine = spec->levels == LEVELS_AFFINE;
    float per_code = 1 / top_code(spec);
    Floats least = affine ? moments->least : lesser(moments->least, splat(0));
    Floats greatest = affine ? moments->greatest : greater(moments->greatest, splat(0));
    Floats step = (greatest - least) * per_code;
    least += start.low * reach(spec, moments, moments->mean - least, step);
    greatest -= start.high * reach(spec, moments, greatest - moments->mean, step);
    Floats scale = stored_scale(spec, (greatest - least) * per_code);
    return (GroupScales){scale, affine ? stored_offset(spec, least)
                                       : nearest_zero_point(spec, -least / scale)};
}

INLINE GroupScales start_scales(const GroupSpec *spec, const GroupMoments *moments, ClipStart start)
{
    Floats peak = greater(-moments->least, moments->greatest), scale;
    switch (spec->levels) {
    case LEVELS_ZERO_POINT:
    case LEVELS_AFFINE:
        return start_with_offset(spec, moments, start);
    case LEVELS_SYMMETRIC: {
        /* There is one more level below zero than above. */
        float middle = middle_code(spec), half_span = middle - 0.5F;
        Floats step =
            greater(moments->least * (-1 / middle), moments->greatest * (1 / (middle - 1)));
        scale = step - start.high / half_span * reach(spec, moments, step * half_span, step);
        break;
    }
    case LEVELS_LLM_INT8:
        scale = peak - start.high * reach(spec, moments, peak, peak * (1 / LLM_INT8_MAX));
        break;
    case LEVELS_FP8:
        scale = peak * ((1 - start.high / 4) / E4M3_MAX);
        break;
    default:
        scale = peak * (1 - start.high / 4);
    }
    return (GroupScales){.scale = stored_scale(spec, scale)};
}

/* Each extreme counts this many more times, for each squared deviation to the farther one. */
#define EXTREME_COST 0.25F
#define ZERO_COST 6.0F /* in extremes */

/* Errors and costs are in units of the group's peak, squared. */
typedef struct {
    GroupWindow window;
    GroupMoments moments;
    Floats per_unit, extreme_cost;
    GroupScales best;
    Floats least_cost;
    Floats error_limit; /* at most min/max's error */
} GroupSearch;

INLINE void measure_moments(const GroupSpec *spec, GroupWindow *window, GroupMoments *moments)
{
    Floats origin = spec->levels == LEVELS_AFFINE ? moments->least : splat(0);
    Floats sum = {0}, squares = {0};
    for (size_t start = 0; start < window->groups.length; start += WINDOW) {
        window_move(window, start);
        for (size_t i = 0; i < window->length; i++) {
            Floats weight = window->weights[i] - origin;
            sum += weight;
            squares += weight * weight;
        }
    }
    float share = 1 / (float)window->groups.length;
    Floats mean = levels_have_offset(spec->levels) ? sum * share : splat(0);
    moments->mean = origin + mean;
    moments->deviation = square_root(greater(squares * share - mean * mean, splat(0)));
}

INLINE Floats extreme_cost(const GroupMoments *moments, size_t length)
{
    Floats distance = greater(moments->greatest - moments->mean, moments->mean - moments->least);
    Floats deviations = distance / greater(moments->deviation, splat(MIN_SCALE));
    return EXTREME_COST * lesser(deviations * deviations, splat((float)length));
}

INLINE ErrorSums add_costs(Levels levels, const GroupSearch *search, Positioner positioner,
                           ErrorSums sums)
{
    Floats least = search->moments.least, greatest = search->moments.greatest;
    ErrorSums more = add_sums(levels, error_of(levels, positioner, least), splat(1),
                              error_of(levels, positioner, greatest));
    if (levels == LEVELS_AFFINE)
        more = add_sums(levels, more, splat(ZERO_COST),
                        error_of(levels, positioner, clamp(splat(0), least, greatest)));
    return add_sums(levels, sums, search->extreme_cost, more);
}

INLINE void keep_better(GroupSearch *search, GroupScales scales, Floats error, Floats cost)
{
    Ints better = (cost < search->least_cost) & (error <= search->error_limit);
    search->best.scale = pick(better, scales.scale, search->best.scale);
    search->best.offset = pick(better, scales.offset, search->best.offset);
    search->least_cost = pick(better, cost, search->least_cost);
}

/* Offers a tried scale and offset, and those fitted to their levels. */
INLINE void judge(Levels levels, const GroupSpec *spec, GroupSearch *search, GroupScales tried,
                  ErrorSums plain, ErrorSums costed)
{
    Floats size = tried.scale * search->per_unit, area = size * size;
    keep_better(search, tried, plain.errors_squared * area, costed.errors_squared * area);

    ScaleChange change;
    GroupScales fit = refit(levels, spec, tried, costed, &change);
    /* A fit must gain more than the sums' own rounding could. */
    Floats doubt = costed.errors_squared * 0x1p-12F;
    keep_better(search, fit, (error_after(levels, plain, change) + doubt) * area,
                (error_after(levels, costed, change) + doubt) * area);
}

/* The first of `scales` is the best so far. */
INLINE void try_scales_as(Levels levels, const GroupSpec *spec, GroupSearch *search,
                          const GroupScales *scales, size_t count)
{
    GroupWindow *window = &search->window;
    Positioner positioners[MAX_STARTS + 1];
    ErrorSums plain[MAX_STARTS + 1], costed[MAX_STARTS + 1];
    for (size_t k = 0; k < count; k++)
        positioners[k] = positioner_of(levels, spec, scales[k]);
    size_t start = 0;
    do {
        window_move(window, start);
        for (size_t k = 0; k < count; k++)
            plain[k] = add_errors(levels, positioners[k], window->weights, window->length,
                                  start > 0 ? plain[k] : (ErrorSums){0});
        start += WINDOW;
    } while (start < window->groups.length);
    for (size_t k = 0; k < count; k++)
        costed[k] = add_costs(levels, search, positioners[k], plain[k]);

    Floats size = scales[0].scale * search->per_unit;
    search->error_limit = lesser(plain[0].errors_squared * (size * size), search->error_limit);
    for (size_t k = 0; k < count; k++)
        judge(levels, spec, search, scales[k], plain[k], costed[k]);
}

static void try_scales(const GroupSpec *spec, GroupSearch *search, const GroupScales *scales,
                       size_t count)
{
    WITH_LEVELS(spec->levels, try_scales_as, spec, search, scales, count);
}

/* The search's best scales are min/max's on entry. */
INLINE void search_lanes(const GroupSpec *spec, GroupSearch *search)
{
    const ClipStarts *starts = &starts_by_levels[spec->levels];
    /* More work pays where clipping is deep, and where the offset cannot be fitted. */
    bool thorough = spec->levels == LEVELS_ZERO_POINT || spec->bits < 4 ||
                    search->window.groups.length > WINDOW;
    size_t count = thorough ? starts->count : starts->few;
    GroupMoments *moments = &search->moments;
    measure_moments(spec, &search->window, moments);
    GroupScales scales[MAX_STARTS + 1];
    scales[0] = search->best;
    for (size_t k = 0; k < count; k++)
        scales[k + 1] = start_scales(spec, moments, starts->starts[k]);

    search->per_unit = 1 / greater(greater(-moments->least, moments->greatest), splat(MIN_SCALE));
    search->extreme_cost = extreme_cost(moments, search->window.groups.length);
    search->least_cost = search->error_limit = splat(__builtin_inff());
    try_scales(spec, search, scales, count + 1);
    if (thorough) {
        scales[0] = search->best;
        try_scales(spec, search, scales, 1);
    }
}

static void search_groups(const GroupSpec *spec, Groups groups, GroupBatch *batch, size_t first)
{
    GroupSearch search;
    for (size_t done = 0; done < groups.count; done += LANES) {
        size_t some = MIN(LANES, groups.count - done), at = first + done;
        window_open(&search.window,
                    (Groups){groups.weights + done * groups.length, groups.length, some});
        search.moments.least = load_lanes(batch->least + at, some);
        search.moments.greatest = load_lanes(batch->greatest + at, some);
        Floats scales = load_lanes(batch->scales + at, some);
        search.best.scale = pick(scales > 0, scales, splat(1)); /* idle lanes have none */
        search.best.offset = load_lanes(batch->offsets + at, some);
        search_lanes(spec, &search);
        store_lanes(batch->scales + at, some, search.best.scale);
        store_lanes(batch->offsets + at, some, search.best.offset);
    }
}
