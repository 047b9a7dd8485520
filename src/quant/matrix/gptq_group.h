/* GPTQ (Frantar et al. 2022) within one group of columns, for a row in each lane.
 *
 * With the Hessian H = U^T U, a row's loss is |U (w - q)|^2. Given the targets t of GptqGroup, and
 * U upper triangular, the columns are rounded from the last to the first:
 *
 *     q_j = nearest on the grid to (t_j - sum_{k > j} U_jk q_k) / U_jj
 *
 * The paper fixes a group's scale and min beforehand, to fit weights that the corrections then
 * move. Here several candidates are each taken through the recurrence and refitted by least
 * squares, and the one with the least loss is kept. */
#pragma once

#include "quant/ggml/rounding.h"
#include "quant/matrix/matrix_kernels.h"
#include "quant/simd/float8.h"

#include <math.h>

/* The nearest number that the storage has. `d` is the super-block's d or dmin. */
INLINE Floats round_stored(const QuantGrid *grid, ScaleStorage storage, Floats value, Floats d)
{
    switch (storage) {
    case STORED_F16:
        return covering_half(value);
    case STORED_BF16:
        return nearest_bf16(value);
    case STORED_POWER:
        return power_below(value * (4.0F / 3));
    case STORED_E4M3:
        return grid->tensor_scale *
               greater(nearest_e4m3(value / grid->tensor_scale), splat(E4M3_LEAST));
    case STORED_F32:
        return value;
    case STORED_MULTIPLE:
        return d * nearest_integer(clamp(quotient(value, d), splat(grid->lowest_multiple),
                                         splat(grid->highest_multiple)));
    default:
        return splat(0);
    }
}

INLINE Floats round_scale(const QuantGrid *grid, Floats scale, Floats d)
{
    if (grid->sign != SIGN_EITHER)
        scale = greater(scale, splat(MIN_SCALE));
    return round_stored(grid, grid->scale, scale, d);
}

/* `scale` is one that can be stored. */
INLINE Floats round_min(const QuantGrid *grid, Floats min, Floats scale, Floats d)
{
    if (grid->min != STORED_ZERO_POINT)
        return round_stored(grid, grid->min, min, d);
    return -scale * nearest_integer(clamp(-min / scale, splat(0), splat(grid->highest)));
}

enum { LONGEST = MAX_SEARCHED_GROUP };

/* U, with each row divided by its diagonal entry. */
typedef struct {
    size_t length;
    float ratios[LONGEST][LONGEST];
    float inverses[LONGEST]; /* of the diagonal */
    float costs[LONGEST];    /* the squares of the diagonal, of which the greatest is 1 */
    float sums[LONGEST];     /* of the rows: what a min of 1 adds to each target */
} UnitFactor;

typedef struct {
    const QuantGrid *grid;
    const UnitFactor *factor;
    Floats targets[LONGEST];
    Floats least, greatest; /* of the weights that would meet the targets exactly */
    LaneQParams units;      /* d and dmin */

    Floats cost; /* the rest is of the best candidate so far */
    LaneQParams qparams;
    Floats levels[LONGEST];
} CandidateSearch;

/* Weighted by cost. `e` is an error in units of the scale; `s` and `o` are what a target gains
 * from the scale and the min. */
typedef struct {
    Floats ee, se, oe, ss, so;
    float oo;
} LossSums;

static void normalize_factor(const GptqGroup *group, UnitFactor *factor)
{
    float greatest = 0;
    factor->length = group->length;
    for (size_t j = 0; j < group->length; j++)
        greatest = fmaxf(greatest, group->factor[j * (group->stride + 1)]);
    for (size_t j = 0; j < group->length; j++) {
        const float *row = group->factor + j * group->stride;
        factor->inverses[j] = 1 / row[j];
        factor->costs[j] = (row[j] / greatest) * (row[j] / greatest);
        factor->sums[j] = 0;
        for (size_t k = j; k < group->length; k++) {
            factor->ratios[j][k] = row[k] * factor->inverses[j];
            factor->sums[j] += factor->ratios[j][k];
        }
    }
}

/* What the columns after `j` add to its target. The nearest comes last, since it is known last. */
INLINE Floats cross_term(const UnitFactor *factor, size_t j, const Floats *values)
{
    const float *ratios = factor->ratios[j];
    Floats sums[4] = {{0}};
    size_t k = factor->length;
    for (; k > j + 4; k -= 4) {
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            sums[i] += ratios[k - 1 - i] * values[k - 1 - i];
    }
    Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (k--; k > j; k--)
        sum += ratios[k] * values[k];
    return sum;
}

INLINE LossSums round_in_turn(const CandidateSearch *search, LaneQParams qparams, Floats *levels)
{
    const UnitFactor *factor = search->factor;
    QuantGrid grid = *search->grid;
    Floats inverse = 1 / qparams.scale;
    LossSums sums = {.ee = {0}};
    for (size_t j = factor->length; j-- > 0;) {
        float cost = factor->costs[j], o = factor->sums[j];
        Floats cross = cross_term(factor, j, levels);
        Floats position = (search->targets[j] - qparams.min * o) * inverse - cross;
        levels[j] = nearest_level(grid, position);
        Floats e = position - levels[j], s = levels[j] + cross;
        Floats costed_e = cost * e, costed_s = cost * s;
        sums.ee += costed_e * e;
        sums.se += costed_e * s;
        sums.oe += costed_e * o;
        sums.ss += costed_s * s;
        sums.so += costed_s * o;
        sums.oo += cost * o * o;
    }
    return sums;
}

/* The scale and min that fit the levels best, as they can be stored. */
INLINE LaneQParams refit_qparams(const CandidateSearch *search, LaneQParams qparams,
                                 const LossSums *sums)
{
    const QuantGrid *grid = search->grid;
    /* The min follows a change of the scale by so many levels. */
    Floats follows = splat(0);
    if (grid->min == STORED_ZERO_POINT)
        follows = qparams.min / qparams.scale;
    else if (grid->min != STORED_NONE)
        follows = -sums->so / sums->oo;
    /* One dominant column makes the two equations nearly the same; damping keeps them apart. */
    Floats growth =
        quotient(sums->se + follows * sums->oe,
                 sums->ss * (1 + 0x1p-14F) + follows * (2 * sums->so + follows * sums->oo));
    Floats scale = round_scale(grid, qparams.scale + qparams.scale * growth, search->units.scale);
    Floats min = qparams.min + follows * (scale - qparams.scale);
    if (grid->min != STORED_ZERO_POINT)
        min += qparams.scale * sums->oe / sums->oo;
    return (LaneQParams){scale, round_min(grid, min, scale, search->units.min)};
}

/* A scale of zero can be stored, but gives NaN here, and so never wins. */
static void try_candidate(CandidateSearch *search, LaneQParams qparams)
{
    Floats levels[LONGEST];
    LossSums sums = round_in_turn(search, qparams, levels);
    LaneQParams fitted = refit_qparams(search, qparams, &sums);
    Floats s = fitted.scale - qparams.scale, o = fitted.min - qparams.min;
    Floats change = s * (s * sums.ss + 2 * o * sums.so) + o * o * sums.oo -
                    2 * qparams.scale * (s * sums.se + o * sums.oe);
    Ints refits = change < 0;
    Floats cost =
        magnitude(qparams.scale * qparams.scale * sums.ee + pick(refits, change, splat(0)));
    Ints wins = cost < search->cost;
    search->cost = pick(wins, cost, search->cost);
    search->qparams.scale =
        pick(wins, pick(refits, fitted.scale, qparams.scale), search->qparams.scale);
    search->qparams.min = pick(wins, pick(refits, fitted.min, qparams.min), search->qparams.min);
    for (size_t j = 0; j < search->factor->length; j++)
        search->levels[j] = pick(wins, levels[j], search->levels[j]);
}

/* How far past the last level an extreme weight lands, for a share from 0 to 1 of what is worth
 * trying. Longer groups have rarer extremes, and finer grids lose less by falling short. */
static float overshoot(const CandidateSearch *search, float share)
{
    const QuantGrid *grid = search->grid;
    static const float last_gaps[] = {[GRID_INTEGERS] = 1, [GRID_IQ4] = 22, [GRID_E2M1] = 2};
    float gap = last_gaps[grid->kind];
    float beyond = 0.9F * sqrtf((float)search->factor->length / 32);
    float within =
        sqrtf((grid->highest - grid->lowest) / gap) * (grid->min == STORED_NONE ? 0.5F : 0.3F);
    return gap * (beyond - share * (beyond + within));
}

/* A sequence in [0, 1) whose every prefix is spread evenly. `ratio` is the golden ratio, or for
 * points in a plane, a power of the plastic number. */
static float low_discrepancy(size_t number, float ratio)
{
    float place = 0.3F + (float)number * ratio;
    return place - floorf(place);
}

static LaneQParams symmetric_candidate(const CandidateSearch *search, size_t number)
{
    const QuantGrid *grid = search->grid;
    float past = overshoot(search, low_discrepancy(number, 0.618034F));
    float top = fmaxf(grid->highest + past, 0.5F), bottom = fminf(grid->lowest - past, -0.5F);
    Floats upright = greater(search->greatest / top, search->least / bottom);
    Floats flipped = greater(search->greatest / -bottom, search->least / -top);
    /* The sign that allows the finer scale gets two tries in three. */
    Ints flips = number % 3 == 2 ? flipped >= upright : flipped < upright;
    Floats scale = grid->sign == SIGN_EITHER ? pick(flips, -flipped, upright) : upright;
    return (LaneQParams){round_scale(grid, scale, search->units.scale), splat(0)};
}

static LaneQParams asymmetric_candidate(const CandidateSearch *search, size_t number)
{
    const QuantGrid *grid = search->grid;
    float bottom = -overshoot(search, low_discrepancy(number, 0.7548777F));
    float top = grid->highest + overshoot(search, low_discrepancy(number, 0.5698403F));
    Floats scale =
        round_scale(grid, (search->greatest - search->least) / (top - bottom), search->units.scale);
    Floats min = (search->greatest + search->least - scale * (top + bottom)) / 2;
    return (LaneQParams){scale, round_min(grid, min, scale, search->units.min)};
}

static void start_search(const GptqGroup *group, size_t first, CandidateSearch *search)
{
    Floats exact[LONGEST];
    search->least = search->greatest = splat(0);
    for (size_t j = group->length; j-- > 0;) {
        search->targets[j] = load_floats(group->targets[j] + first) * search->factor->inverses[j];
        exact[j] = search->targets[j] - cross_term(search->factor, j, exact);
        search->least = lesser(search->least, exact[j]);
        search->greatest = greater(search->greatest, exact[j]);
        search->levels[j] = nearest_level(*group->grid, splat(0));
    }
    search->units = (LaneQParams){load_floats(group->d + first), load_floats(group->dmin + first)};
    search->qparams =
        (LaneQParams){load_floats(*group->scales + first), load_floats(*group->mins + first)};
    search->cost = splat(INFINITY);
}

INLINE void keep_levels(const GptqGroup *group, size_t column, size_t first, LaneQParams qparams,
                        Floats levels)
{
    store_floats(group->codes[column] + first, to_floats(nearest_code(*group->grid, levels)));
    store_floats(group->weights[column] + first, qparams.scale * levels + qparams.min);
}

static void search_strip(const GptqGroup *group, size_t tries)
{
    UnitFactor factor;
    normalize_factor(group, &factor);
    CandidateSearch search;
    search.grid = group->grid;
    search.factor = &factor;
    bool centred = group->grid->min == STORED_NONE;
    for (size_t first = 0; first < STRIP; first += LANES) {
        start_search(group, first, &search);
        try_candidate(&search, search.qparams);
        for (size_t number = 0; number < tries; number++)
            try_candidate(&search,
                          (centred ? symmetric_candidate : asymmetric_candidate)(&search, number));
        /* The winner has been refitted, and other levels may suit it now. */
        try_candidate(&search, search.qparams);
        for (size_t j = 0; j < group->length; j++)
            keep_levels(group, j, first, search.qparams, search.levels[j]);
        store_floats(*group->scales + first, search.qparams.scale);
        store_floats(*group->mins + first, search.qparams.min);
    }
}

static void round_strip(const GptqGroup *group)
{
    UnitFactor factor;
    normalize_factor(group, &factor);
    for (size_t first = 0; first < STRIP; first += LANES) {
        Floats weights[LONGEST];
        for (size_t j = group->length; j-- > 0;) {
            LaneQParams qparams = {load_floats(group->scales[j] + first),
                                   load_floats(group->mins[j] + first)};
            Floats wanted = load_floats(group->targets[j] + first) * factor.inverses[j] -
                            cross_term(&factor, j, weights);
            Floats levels =
                nearest_level(*group->grid, quotient(wanted - qparams.min, qparams.scale));
            weights[j] = qparams.scale * levels + qparams.min;
            keep_levels(group, j, first, qparams, levels);
        }
    }
}
