/* Looks for the scale and offset that cost least, a group in each lane.
 *
 * The cost is the squared error with more weight on the group's two extremes and, for affine
 * levels, on zero: a language model suffers most there. Whatever wins has no more plain squared
 * error than min/max. */
#pragma once

#include "quant/scaled/groups/misses.h"
#include "quant/scaled/groups/starts.h"
#include "quant/scaled/groups/window.h"

/* Each extreme counts this many more times, for each squared deviation to the farther one. */
#define EXTREME_COST 0.25F
#define ZERO_COST 6.0F /* in extremes */

/* Errors and costs are in units of the group's peak, squared. */
typedef struct {
    GroupWindow window;
    GroupMoments shape;
    Floats per_unit, extreme_cost;
    GroupScales best;
    Floats least_cost;
    Floats error_limit; /* at most min/max's error */
} GroupSearch;

INLINE void measure_shape(const GroupSpec *spec, GroupWindow *window, GroupMoments *shape)
{
    Floats origin = spec->levels == LEVELS_AFFINE ? shape->least : splat(0);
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
    shape->mean = origin + mean;
    shape->deviation = square_root(greater(squares * share - mean * mean, splat(0)));
}

INLINE Floats extreme_cost(const GroupMoments *shape, size_t length)
{
    Floats distance = greater(shape->greatest - shape->mean, shape->mean - shape->least);
    Floats deviations = distance / greater(shape->deviation, splat(MIN_SCALE));
    return EXTREME_COST * lesser(deviations * deviations, splat((float)length));
}

INLINE ErrorSums add_costs(Levels levels, const GroupSearch *search, Positioner placing,
                           ErrorSums sums)
{
    Floats least = search->shape.least, greatest = search->shape.greatest;
    ErrorSums more = add_sums(levels, miss_of(levels, placing, least), splat(1),
                              miss_of(levels, placing, greatest));
    if (levels == LEVELS_AFFINE)
        more = add_sums(levels, more, splat(ZERO_COST),
                        miss_of(levels, placing, clamp(splat(0), least, greatest)));
    return add_sums(levels, sums, search->extreme_cost, more);
}

INLINE void keep_better(GroupSearch *search, GroupScales lines, Floats error, Floats cost)
{
    Ints better = (cost < search->least_cost) & (error <= search->error_limit);
    search->best.scale = pick(better, lines.scale, search->best.scale);
    search->best.offset = pick(better, lines.offset, search->best.offset);
    search->least_cost = pick(better, cost, search->least_cost);
}

/* Offers a tried line, and the one fitted to its levels. */
INLINE void judge(Levels levels, const GroupSpec *spec, GroupSearch *search, GroupScales tried,
                  ErrorSums plain, ErrorSums costed)
{
    Floats size = tried.scale * search->per_unit, area = size * size;
    keep_better(search, tried, plain.misses_squared * area, costed.misses_squared * area);

    ScaleChange change;
    GroupScales fit = refit(levels, spec, tried, costed, &change);
    /* A fit must gain more than the sums' own rounding could. */
    Floats doubt = costed.misses_squared * 0x1p-12F;
    keep_better(search, fit, (misses_after(levels, plain, change) + doubt) * area,
                (misses_after(levels, costed, change) + doubt) * area);
}

/* The first line is the best so far. */
INLINE void try_lines_as(Levels levels, const GroupSpec *spec, GroupSearch *search,
                         const GroupScales *lines, size_t count)
{
    GroupWindow *window = &search->window;
    Positioner placings[MAX_STARTS + 1];
    ErrorSums plain[MAX_STARTS + 1], costed[MAX_STARTS + 1];
    for (size_t k = 0; k < count; k++)
        placings[k] = placing_of(levels, spec, lines[k]);
    size_t start = 0;
    do {
        window_move(window, start);
        for (size_t k = 0; k < count; k++)
            plain[k] = add_misses(levels, placings[k], window->weights, window->length,
                                  start > 0 ? plain[k] : (ErrorSums){0});
    } while ((start += WINDOW) < window->groups.length);
    for (size_t k = 0; k < count; k++)
        costed[k] = add_costs(levels, search, placings[k], plain[k]);

    Floats size = lines[0].scale * search->per_unit;
    search->error_limit = lesser(plain[0].misses_squared * (size * size), search->error_limit);
    for (size_t k = 0; k < count; k++)
        judge(levels, spec, search, lines[k], plain[k], costed[k]);
}

static void try_lines(const GroupSpec *spec, GroupSearch *search, const GroupScales *lines,
                      size_t count)
{
    WITH_LEVELS(spec->levels, try_lines_as, spec, search, lines, count);
}

/* The best lines are min/max's on entry. */
INLINE void search_lanes(const GroupSpec *spec, GroupSearch *search)
{
    const Starts *starts = &starts_by_levels[spec->levels];
    /* More work pays where clipping is deep, and where the offset cannot be fitted. */
    bool thorough = spec->levels == LEVELS_ZERO_POINT || spec->bits < 4 ||
                    search->window.groups.length > WINDOW;
    size_t count = thorough ? starts->count : starts->few;
    GroupMoments *shape = &search->shape;
    measure_shape(spec, &search->window, shape);
    GroupScales lines[MAX_STARTS + 1];
    lines[0] = search->best;
    for (size_t k = 0; k < count; k++)
        lines[k + 1] = start_lines(spec, shape, starts->starts[k]);

    search->per_unit = 1 / greater(greater(-shape->least, shape->greatest), splat(MIN_SCALE));
    search->extreme_cost = extreme_cost(shape, search->window.groups.length);
    search->least_cost = search->error_limit = splat(__builtin_inff());
    try_lines(spec, search, lines, count + 1);
    if (thorough) {
        lines[0] = search->best;
        try_lines(spec, search, lines, 1);
    }
}

static void search_groups(const GroupSpec *spec, Groups groups, GroupBatch *batch, size_t first)
{
    GroupSearch search;
    for (size_t done = 0; done < groups.count; done += LANES) {
        size_t some = MIN(LANES, groups.count - done), at = first + done;
        window_open(&search.window,
                    (Groups){groups.weights + done * groups.length, groups.length, some});
        search.shape.least = load_lanes(batch->least + at, some);
        search.shape.greatest = load_lanes(batch->greatest + at, some);
        Floats scales = load_lanes(batch->scales + at, some);
        search.best.scale = pick(scales > 0, scales, splat(1)); /* idle lanes have none */
        search.best.offset = load_lanes(batch->offsets + at, some);
        search_lanes(spec, &search);
        store_lanes(batch->scales + at, some, search.best.scale);
        store_lanes(batch->offsets + at, some, search.best.offset);
    }
}
