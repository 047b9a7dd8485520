/* LEVELS_TWO_LEVEL: each group of a rotated row has an E4M3 scale that puts its levels on the row's
 * grid of 8-bit integers.
 *
 *     weight = row scale * clamp(round(level * group scale), -127, 127)
 *
 * Each lane takes a group, and tries the E4M3 numbers near peak / top level by that formula. */
#pragma once

#include "quant/ggml/tile.h"
#include "quant/scaled/rotated/rotated.h"
#include "quant/scaled/rotated/row_search.h"

enum { GRID_TOP = 127, LONGEST_GRID_GROUP = 32, UNIFORM_TOP = 31, E4M3_UNIT = 1 << 20 };

typedef struct {
    size_t group;
    float top_level;
    /* Below the least, every integer near zero is a level already. Both are normal E4M3 numbers. */
    float least_scale, most_scale;
    int first_neighbour, last_neighbour;
    /* Where the row's peak may land on the grid; a zero ends the list. */
    float landings[3];
    Floats (*error)(const Floats *group, Floats scale);
    Ints (*codes)(Floats weights, Floats scale);
} TwoLevelRecipe;

/* A NaN stays one. */
INLINE Floats on_grid(Floats values)
{
    return nearest_integer(lesser(splat(GRID_TOP), greater(splat(-GRID_TOP), values)));
}

/* The codebook is so nearly symmetric that its upper half can judge a scale. */
INLINE Floats codebook_error(const Floats *group, Floats scale)
{
    enum { HALF = ROTATED_CODEBOOK_LENGTH / 2 };
    Floats levels[HALF], total = {0};
    UNROLLED
    for (size_t k = 0; k < HALF; k++)
        levels[k] = nearest_integer(
            scale * ((rotated_codebook[HALF + k] - rotated_codebook[HALF - 1 - k]) / 2));
    for (size_t i = 0; i < 16; i++) {
        Floats size = magnitude(group[i]), least = magnitude(size - levels[0]);
        UNROLLED
        for (size_t k = 1; k < HALF; k++)
            least = lesser(least, magnitude(size - levels[k]));
        total += least * least;
    }
    return total;
}

INLINE Ints codebook_codes(Floats weights, Floats scale)
{
    Ints codes = {0};
    UNROLLED
    for (size_t k = 1; k < ROTATED_CODEBOOK_LENGTH; k++)
        codes -= weights + weights > nearest_integer(scale * rotated_codebook[k - 1]) +
                                         nearest_integer(scale * rotated_codebook[k]);
    return codes;
}

/* The two uniform levels around a magnitude, of which either may be the nearer on the grid. */
typedef struct {
    Floats lower, lower_error, upper_error;
} LevelBracket;

INLINE LevelBracket bracket(Floats weights, Floats scale)
{
    Floats size = magnitude(weights);
    Floats lower = nearest_integer(lesser(size * (1 / scale), splat(UNIFORM_TOP - 0.5F)) - 0.5F);
    Floats below = lower * scale, above = below + scale; /* both exact */
    return (LevelBracket){lower, magnitude(size - nearest_integer(lesser(below, splat(GRID_TOP)))),
                          magnitude(size - nearest_integer(lesser(above, splat(GRID_TOP))))};
}

INLINE Floats uniform_error(const Floats *group, Floats scale)
{
    Floats total = {0};
    for (size_t i = 0; i < 32; i++) {
        LevelBracket around = bracket(group[i], scale);
        Floats least = lesser(around.lower_error, around.upper_error);
        total += least * least;
    }
    return total;
}

INLINE Ints uniform_codes(Floats weights, Floats scale)
{
    LevelBracket around = bracket(weights, scale);
    Ints level = to_ints(around.lower) - (around.upper_error < around.lower_error);
    return UNIFORM_TOP + 1 + pick_ints(weights < 0, -level, level);
}

static const TwoLevelRecipe codebook_grid = {
    .group = 16,
    .top_level = 0.98F,
    .least_scale = 8,
    .most_scale = 128,
    .first_neighbour = -2,
    .last_neighbour = 2,
    .landings = {GRID_TOP},
    .error = codebook_error,
    .codes = codebook_codes,
};

static const TwoLevelRecipe uniform_grid = {
    .group = 32,
    .top_level = UNIFORM_TOP,
    .least_scale = 1,
    .most_scale = 4.5F,
    .first_neighbour = -1,
    .last_neighbour = 1,
    .landings = {GRID_TOP + 1, GRID_TOP - 2},
    .error = uniform_error,
    .codes = uniform_codes,
};

/* Reads LANES groups, in steps of the grid. */
INLINE void load_groups(const TwoLevelRecipe *grid, const float *weights, float gain, Floats *group)
{
    tile_load(weights, grid->group, group);
    for (size_t i = 0; i < grid->group; i++)
        group[i] *= gain;
}

/* The E4M3 number that lies so many places above the first that reaches `scale`. */
INLINE Floats neighbouring_scale(const TwoLevelRecipe *grid, Floats scale, int places)
{
    Ints bits = (Ints)greater(scale, splat(0.25F));
    bits = ((bits + E4M3_UNIT - 1) & -E4M3_UNIT) + places * E4M3_UNIT;
    return clamp((Floats)bits, splat(grid->least_scale), splat(grid->most_scale));
}

/* Returns each group's error. */
INLINE Floats choose_scales(const TwoLevelRecipe *grid, const Floats *group, bool search,
                            Floats *scales)
{
    Floats peak = {0}, least = splat(INFINITY);
    for (size_t i = 0; i < grid->group; i++)
        peak = greater(peak, magnitude(group[i]));
    Floats spanning = peak / grid->top_level;
    *scales = neighbouring_scale(grid, spanning, 0);
    for (int places = grid->first_neighbour; search && places <= grid->last_neighbour; places++) {
        Floats scale = neighbouring_scale(grid, spanning, places);
        Floats error = grid->error(group, scale);
        *scales = pick(error < least, scale, *scales);
        least = lesser(error, least);
    }
    return least;
}

INLINE size_t groups_from(const TwoLevelRecipe *grid, const RotatedRow *row, size_t first)
{
    size_t left = row->length / grid->group - first;
    return left < LANES ? left : LANES;
}

/* Sets the row's scales, and returns its error in units that are the same for every landing. */
INLINE float try_landing(const TwoLevelRecipe *grid, const RotatedRow *row, float landing,
                         bool search, float *scales)
{
    Floats errors[SUM_VECTORS] = {0};
    for (size_t first = 0; first * grid->group < row->length; first += LANES) {
        Floats group[LONGEST_GRID_GROUP], chosen;
        load_groups(grid, row->weights + first * grid->group, landing / row->peak, group);
        errors[first / LANES % SUM_VECTORS] += choose_scales(grid, group, search, &chosen);
        memcpy(scales + first, &chosen, groups_from(grid, row, first) * sizeof(float));
    }
    return row_total(errors) / (landing * landing);
}

/* Writes LANES groups of codes, one after another. */
INLINE void round_groups(const TwoLevelRecipe *grid, const Floats *group, Floats scales,
                         uint8_t *codes)
{
    for (size_t start = 0; start < grid->group; start += 16) {
        Words words[4] = {0}, rows[4];
        for (size_t i = 0; i < 16; i++)
            words[i / 4] |= (Words)grid->codes(group[start + i], scales) << (8 * (i % 4));
        transpose_quads(words, rows);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            store_quads(codes + j * grid->group + start, 4 * grid->group, rows[j]);
    }
}

INLINE void round_row(const TwoLevelRecipe *grid, const RotatedRow *row, float landing,
                      const float *scales, uint8_t *codes)
{
    for (size_t first = 0; first * grid->group < row->length; first += LANES) {
        size_t count = groups_from(grid, row, first);
        Floats group[LONGEST_GRID_GROUP], chosen = splat(1);
        uint8_t rounded[LANES * LONGEST_GRID_GROUP];
        memcpy(&chosen, scales + first, count * sizeof(float));
        load_groups(grid, row->weights + first * grid->group, landing / row->peak, group);
        round_groups(grid, group, chosen, rounded);
        memcpy(codes + first * grid->group, rounded, count * grid->group);
    }
}

/* Returns the row's scale. Zeros follow the row, and `spare` has room for its group scales. */
INLINE float grid_encode(const TwoLevelRecipe *grid, const RotatedRow *row, bool search,
                         float *spare, float *scales, uint8_t *codes)
{
    float best = GRID_TOP, least = INFINITY;
    for (size_t i = 0; i == 0 || (search && grid->landings[i] > 0); i++) {
        float landing = search ? grid->landings[i] : GRID_TOP;
        float error = try_landing(grid, row, landing, search, spare);
        if (error < least || i == 0) {
            best = landing;
            least = error;
            memcpy(scales, spare, row->length / grid->group * sizeof(float));
        }
    }
    round_row(grid, row, best, scales, codes);
    return row->peak / best;
}
