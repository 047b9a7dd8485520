/* Looks for the scale and offset with the least error, a group in each lane.
 *
 * Each start rounds the weights, and a line is fitted to those levels by least squares. Sums are of
 * the misses, in steps, so they neither overflow nor cancel, and they give the error of the line as
 * it will be stored. */
#pragma once

#include "codec/grouped/kernels/starts.h"
#include "codec/kernels/tile.h"

#include <sys/param.h>

enum { WINDOW = 128 };

/* Part of up to LANES groups, side by side. */
typedef struct {
    Groups groups;
    size_t start, length;
    Floats weights[WINDOW];
} Window;

/* A miss is a position less its level. */
typedef struct {
    Floats misses_squared, products, levels_squared;
    Floats misses, levels; /* only for affine levels */
} Sums;

typedef struct {
    Lines lines;
    Floats error;
} Best;

static void move_window(Window *window, size_t start)
{
    Groups groups = window->groups;
    if (window->length > 0 && window->start == start)
        return;
    window->start = start;
    window->length = MIN(WINDOW, groups.length - start);
    if (groups.count == LANES && window->length % 4 == 0) {
        tile_load_apart(groups.weights + start, groups.length, window->length, window->weights);
        return;
    }
    float gathered[LANES * WINDOW];
    size_t padded = roundup(window->length, 4);
    memset(gathered, 0, LANES * padded * sizeof(float));
    for (size_t lane = 0; lane < groups.count; lane++)
        memcpy(gathered + lane * padded, groups.weights + lane * groups.length + start,
               window->length * sizeof(float));
    tile_load(gathered, padded, window->weights);
}

INLINE void measure_shape(const Scheme *scheme, Window *window, Shape *shape)
{
    Floats origin = scheme->levels == LEVELS_AFFINE ? shape->least : splat(0);
    Floats sum = {0}, squares = {0};
    for (size_t start = 0; start < window->groups.length; start += WINDOW) {
        move_window(window, start);
        for (size_t i = 0; i < window->length; i++) {
            Floats weight = window->weights[i] - origin;
            sum += weight;
            squares += weight * weight;
        }
    }
    float share = 1 / (float)window->groups.length;
    Floats mean = levels_have_offset(scheme->levels) ? sum * share : splat(0);
    shape->mean = origin + mean;
    shape->deviation = square_root(greater(squares * share - mean * mean, splat(0)));
}

/* How many of the search's steps make a scale. */
INLINE float steps_in_scale(Levels levels)
{
    return levels == LEVELS_LLM_INT8 ? LLM_INT8_MAX : levels == LEVELS_FP4 ? 12 : 1;
}

INLINE Floats level_near(Levels levels, Floats position, Floats low, Floats high)
{
    switch (levels) {
    case LEVELS_NF4:
        return near_nf4_level(position);
    case LEVELS_FP4:
        return nearest_fp4_twelfths(position);
    case LEVELS_FP8:
        return nearest_e4m3(position);
    default:
        return nearest_integer(clamp(position, low, high));
    }
}

INLINE void add_misses_as(Levels levels, const Scheme *scheme, const Floats *weights, size_t count,
                          const Lines *lines, Sums *total)
{
    Floats low = levels == LEVELS_SYMMETRIC    ? splat(-middle_code(scheme))
                 : levels == LEVELS_ZERO_POINT ? -lines->offset
                 : levels == LEVELS_LLM_INT8   ? splat(-LLM_INT8_MAX)
                                               : splat(0);
    Floats high = levels == LEVELS_LLM_INT8 ? -low : low + top_code(scheme);
    Floats inverse = steps_in_scale(levels) / lines->scale;
    Sums sums = *total;
    for (size_t i = 0; i < count; i++) {
        Floats position =
            (levels == LEVELS_AFFINE ? weights[i] - lines->offset : weights[i]) * inverse;
        Floats level = level_near(levels, position, low, high), miss = position - level;
        sums.misses_squared += miss * miss;
        sums.products += miss * level;
        sums.levels_squared += level * level;
        if (levels == LEVELS_AFFINE) {
            sums.misses += miss;
            sums.levels += level;
        }
    }
    *total = sums;
}

static void add_misses(const Scheme *scheme, const Floats *weights, size_t count,
                       const Lines *lines, Sums *sums)
{
    WITH_LEVELS(scheme->levels, add_misses_as, scheme, weights, count, lines, sums);
}

INLINE void keep_better(Best *best, Lines lines, Floats error)
{
    Ints better = error < best->error;
    best->lines.scale = pick(better, lines.scale, best->lines.scale);
    best->lines.offset = pick(better, lines.offset, best->lines.offset);
    best->error = pick(better, error, best->error);
}

/* The fitted line, and the sum of its squared misses in the steps of the tried one. */
INLINE Best refit(const Scheme *scheme, Lines tried, const Sums *sums, float count)
{
    Floats mean_level = sums->levels * (1 / count), inverse = 1 / tried.scale;
    Floats variance = sums->levels_squared - mean_level * sums->levels;
    Floats covariance = sums->products - mean_level * sums->misses;
    /* If all the levels are equal, the variance is only rounding noise. */
    Ints sloped = variance > sums->levels_squared * 0x1p-12F;
    Floats growth = (Floats)((Ints)(covariance / greater(variance, splat(0x1p-20F))) & sloped);

    Best fit = {{stored_scale(scheme, tried.scale + tried.scale * growth), tried.offset}, {0}};
    growth = (fit.lines.scale - tried.scale) * inverse;
    fit.error =
        sums->misses_squared + growth * (growth * sums->levels_squared - 2 * sums->products);
    if (scheme->levels == LEVELS_AFFINE) {
        Floats left = sums->misses - growth * sums->levels;
        fit.lines.offset = stored_offset(scheme, tried.offset + tried.scale * left * (1 / count));
        Floats shift = (fit.lines.offset - tried.offset) * inverse;
        fit.error += shift * (shift * count - 2 * left);
    }
    return fit;
}

/* Errors are in units of `unit` squared. */
static void try_lines(const Scheme *scheme, Window *window, const Lines *lines, size_t count,
                      Floats per_unit, Best *best)
{
    Sums sums[MAX_STARTS + 1];
    memset(sums, 0, count * sizeof *sums);
    for (size_t start = 0; start < window->groups.length; start += WINDOW) {
        move_window(window, start);
        for (size_t k = 0; k < count; k++)
            add_misses(scheme, window->weights, window->length, &lines[k], &sums[k]);
    }
    for (size_t k = 0; k < count; k++) {
        Floats size = lines[k].scale * per_unit;
        Best fit = refit(scheme, lines[k], &sums[k], (float)window->groups.length);
        keep_better(best, lines[k], sums[k].misses_squared * size * size);
        /* A fit must gain more than the sums' own rounding could. */
        keep_better(best, fit.lines, (fit.error + sums[k].misses_squared * 0x1p-12F) * size * size);
    }
}

INLINE Lines search_lanes(const Scheme *scheme, Window *window, Shape shape, Lines spanning)
{
    const Starts *starts = &starts_by_levels[scheme->levels];
    measure_shape(scheme, window, &shape);
    Lines lines[MAX_STARTS + 1];
    lines[0] = spanning;
    for (size_t k = 0; k < starts->count; k++)
        lines[k + 1] = start_lines(scheme, &shape, starts->starts[k]);

    Best best = {spanning, splat(__builtin_inff())};
    Floats per_unit = 1 / greater(greater(-shape.least, shape.greatest), splat(LEAST_SCALE));
    try_lines(scheme, window, lines, starts->count + 1, per_unit, &best);
    lines[0] = best.lines;
    try_lines(scheme, window, lines, 1, per_unit, &best);
    return best.lines;
}

static void search_groups(const Scheme *scheme, Groups groups, Batch *batch, size_t first)
{
    Window window;
    for (size_t done = 0; done < groups.count; done += LANES) {
        size_t some = MIN(LANES, groups.count - done), at = first + done;
        window.groups = (Groups){groups.weights + done * groups.length, groups.length, some};
        window.start = window.length = 0;
        Shape shape = {.least = load_lanes(batch->least + at, some),
                       .greatest = load_lanes(batch->greatest + at, some)};
        Lines lines = {greater(load_lanes(batch->scales + at, some), splat(LEAST_SCALE / 256)),
                       load_lanes(batch->offsets + at, some)};
        lines = search_lanes(scheme, &window, shape, lines);
        store_lanes(batch->scales + at, some, lines.scale);
        store_lanes(batch->offsets + at, some, lines.offset);
    }
}
