/* Rounds a group with error feedback, a row in each lane, and chooses its line by what that
 * rounding really costs. A line that was chosen beforehand would fit weights that feedback has
 * since moved.
 */
#pragma once

#include "quant/matrix/matrix_kernels.h"
#include "quant/matrix/snapping.h"

#include <math.h>

enum { LONGEST = MAX_SEARCHED_GROUP };

/* The factor, with each row divided by its diagonal entry. */
typedef struct {
    size_t length;
    float pulls[LONGEST][LONGEST];
    float inverses[LONGEST]; /* of the diagonal */
    float costs[LONGEST];    /* its squares, of which the greatest is 1 */
    float sums[LONGEST];     /* of the rows: what an offset of 1 adds to each aim */
} Coupling;

typedef struct {
    const ScaleLadder *ladder;
    const Coupling *coupling;
    Floats aims[LONGEST];
    Floats least, greatest; /* of the weights that would meet the aims exactly */
    ScaleMins units;

    Floats cost; /* the rest is of the best line so far */
    ScaleMins line;
    Floats levels[LONGEST];
} Contest;

/* Weighted by cost. `e` is a miss in steps; `s` and `o` are what an aim gains from the step and the
 * offset. */
typedef struct {
    Floats ee, se, oe, ss, so;
    float oo;
} MissSums;

INLINE Floats strip_part(const float *strip, size_t first)
{
    Floats part;
    memcpy(&part, strip + first, sizeof part);
    return part;
}

static void couple(const GptqGroup *group, Coupling *coupling)
{
    float greatest = 0;
    coupling->length = group->length;
    for (size_t j = 0; j < group->length; j++)
        greatest = fmaxf(greatest, group->factor[j * (group->stride + 1)]);
    for (size_t j = 0; j < group->length; j++) {
        const float *row = group->factor + j * group->stride;
        coupling->inverses[j] = 1 / row[j];
        coupling->costs[j] = (row[j] / greatest) * (row[j] / greatest);
        coupling->sums[j] = 0;
        for (size_t k = j; k < group->length; k++)
            coupling->sums[j] += coupling->pulls[j][k] = row[k] * coupling->inverses[j];
    }
}

/* What the columns after `j` add to its aim. The nearest comes last, since it is known last. */
INLINE Floats pull_on(const Coupling *coupling, size_t j, const Floats *values)
{
    const float *pulls = coupling->pulls[j];
    Floats sums[4] = {{0}};
    size_t k = coupling->length;
    for (; k > j + 4; k -= 4) {
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            sums[i] += pulls[k - 1 - i] * values[k - 1 - i];
    }
    Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    while (--k > j)
        sum += pulls[k] * values[k];
    return sum;
}

INLINE RecipeGrid grid_of(const ScaleLadder *ladder)
{
    static const GridKind kinds[] = {
        [RUNGS_EVEN] = GRID_CENTRED, [RUNGS_IQ4] = GRID_CURVED, [RUNGS_E2M1] = GRID_E2M1};
    return (RecipeGrid){kinds[ladder->rungs], ladder->lowest, ladder->highest};
}

INLINE MissSums round_on_line(const Contest *contest, ScaleMins line, Floats *levels)
{
    const Coupling *coupling = contest->coupling;
    RecipeGrid grid = grid_of(contest->ladder);
    Floats inverse = 1 / line.scale;
    MissSums sums = {.ee = {0}};
    for (size_t j = coupling->length; j-- > 0;) {
        float cost = coupling->costs[j], o = coupling->sums[j];
        Floats pull = pull_on(coupling, j, levels);
        Floats position = (contest->aims[j] - line.min * o) * inverse - pull;
        levels[j] = nearest_level(grid, position);
        Floats e = position - levels[j], s = levels[j] + pull;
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

/* The line that fits the levels best, as it can be stored. */
INLINE ScaleMins refit_line(const Contest *contest, ScaleMins line, const MissSums *sums)
{
    const ScaleLadder *ladder = contest->ladder;
    /* The offset follows a change of the step by so many levels. */
    Floats follows = ladder->offset_snap == SNAP_ZERO         ? splat(0)
                     : ladder->offset_snap == SNAP_ZERO_POINT ? line.min / line.scale
                                                              : -sums->so / sums->oo;
    /* One dominant column makes the two equations nearly the same; damping keeps them apart. */
    Floats growth =
        quotient(sums->se + follows * sums->oe,
                 sums->ss * (1 + 0x1p-14F) + follows * (2 * sums->so + follows * sums->oo));
    Floats scale = snap_step(ladder, line.scale + line.scale * growth, contest->units.scale);
    Floats min = line.min + follows * (scale - line.scale);
    if (ladder->offset_snap != SNAP_ZERO_POINT)
        min += line.scale * sums->oe / sums->oo;
    return (ScaleMins){scale, snap_offset(ladder, min, scale, contest->units.min)};
}

/* A step of zero can be stored, but gives NaN here, and so never wins. */
static void enter_line(Contest *contest, ScaleMins line)
{
    Floats levels[LONGEST];
    MissSums sums = round_on_line(contest, line, levels);
    ScaleMins fitted = refit_line(contest, line, &sums);
    Floats s = fitted.scale - line.scale, o = fitted.min - line.min;
    Floats change = s * (s * sums.ss + 2 * o * sums.so) + o * o * sums.oo -
                    2 * line.scale * (s * sums.se + o * sums.oe);
    Ints refits = change < 0;
    Floats cost = magnitude(line.scale * line.scale * sums.ee + pick(refits, change, splat(0)));
    Ints wins = cost < contest->cost;
    contest->cost = pick(wins, cost, contest->cost);
    contest->line.scale = pick(wins, pick(refits, fitted.scale, line.scale), contest->line.scale);
    contest->line.min = pick(wins, pick(refits, fitted.min, line.min), contest->line.min);
    for (size_t j = 0; j < contest->coupling->length; j++)
        contest->levels[j] = pick(wins, levels[j], contest->levels[j]);
}

/* How far past the last level an extreme weight lands, for a share from 0 to 1 of what is worth
 * trying. Longer groups have rarer extremes, and finer ladders lose less by falling short. */
static float overshoot(const Contest *contest, float share)
{
    const ScaleLadder *ladder = contest->ladder;
    static const float last_rungs[] = {[RUNGS_EVEN] = 1, [RUNGS_IQ4] = 22, [RUNGS_E2M1] = 2};
    float rung = last_rungs[ladder->rungs];
    float beyond = 0.9F * sqrtf((float)contest->coupling->length / 32);
    float within = sqrtf((ladder->highest - ladder->lowest) / rung) *
                   (ladder->offset_snap == SNAP_ZERO ? 0.5F : 0.3F);
    return rung * (beyond - share * (beyond + within));
}

/* Any first few of these are spread evenly: they go by the golden ratio, or its twin in a plane. */
static float spread(size_t number, float ratio)
{
    float place = 0.3F + (float)number * ratio;
    return place - floorf(place);
}

static ScaleMins centred_line(const Contest *contest, size_t number)
{
    const ScaleLadder *ladder = contest->ladder;
    float past = overshoot(contest, spread(number, 0.618034F));
    float top = fmaxf(ladder->highest + past, 0.5F), bottom = fminf(ladder->lowest - past, -0.5F);
    Floats upright = greater(contest->greatest / top, contest->least / bottom);
    Floats flipped = greater(contest->greatest / -bottom, contest->least / -top);
    /* The sign that allows the finer step gets two tries in three. */
    Ints flips = number % 3 == 2 ? flipped >= upright : flipped < upright;
    Floats scale = ladder->signed_steps ? pick(flips, -flipped, upright) : upright;
    return (ScaleMins){snap_step(ladder, scale, contest->units.scale), splat(0)};
}

static ScaleMins offset_line(const Contest *contest, size_t number)
{
    const ScaleLadder *ladder = contest->ladder;
    float bottom = -overshoot(contest, spread(number, 0.7548777F));
    float top = ladder->highest + overshoot(contest, spread(number, 0.5698403F));
    Floats scale = snap_step(ladder, (contest->greatest - contest->least) / (top - bottom),
                             contest->units.scale);
    Floats min = (contest->greatest + contest->least - scale * (top + bottom)) / 2;
    return (ScaleMins){scale, snap_offset(ladder, min, scale, contest->units.min)};
}

static void open_contest(const GptqGroup *group, size_t first, Contest *contest)
{
    Floats exact[LONGEST];
    contest->least = contest->greatest = splat(0);
    for (size_t j = group->length; j-- > 0;) {
        contest->aims[j] = strip_part(group->aims[j], first) * contest->coupling->inverses[j];
        exact[j] = contest->aims[j] - pull_on(contest->coupling, j, exact);
        contest->least = lesser(contest->least, exact[j]);
        contest->greatest = greater(contest->greatest, exact[j]);
        contest->levels[j] = nearest_level(grid_of(group->ladder), splat(0));
    }
    contest->units = (ScaleMins){strip_part(group->d, first), strip_part(group->dmin, first)};
    contest->line =
        (ScaleMins){strip_part(*group->scales, first), strip_part(*group->offsets, first)};
    contest->cost = splat(INFINITY);
}

INLINE void keep_levels(const GptqGroup *group, size_t column, size_t first, ScaleMins line,
                        Floats levels)
{
    Floats codes = to_floats(nearest_code(grid_of(group->ladder), levels));
    Floats weights = line.scale * levels + line.min;
    memcpy(group->codes[column] + first, &codes, sizeof codes);
    memcpy(group->weights[column] + first, &weights, sizeof weights);
}

static void search_strip(const GptqGroup *group, size_t tries)
{
    Coupling coupling;
    couple(group, &coupling);
    Contest contest;
    contest.ladder = group->ladder;
    contest.coupling = &coupling;
    bool centred = group->ladder->offset_snap == SNAP_ZERO;
    for (size_t first = 0; first < STRIP; first += LANES) {
        open_contest(group, first, &contest);
        enter_line(&contest, contest.line);
        for (size_t number = 0; number < tries; number++)
            enter_line(&contest, (centred ? centred_line : offset_line)(&contest, number));
        /* The winner has been refitted, and other levels may suit it now. */
        enter_line(&contest, contest.line);
        for (size_t j = 0; j < group->length; j++)
            keep_levels(group, j, first, contest.line, contest.levels[j]);
        memcpy(*group->scales + first, &contest.line.scale, sizeof(Floats));
        memcpy(*group->offsets + first, &contest.line.min, sizeof(Floats));
    }
}

static void round_strip(const GptqGroup *group)
{
    Coupling coupling;
    couple(group, &coupling);
    for (size_t first = 0; first < STRIP; first += LANES) {
        Floats weights[LONGEST];
        for (size_t j = group->length; j-- > 0;) {
            ScaleMins line = {strip_part(group->scales[j], first),
                              strip_part(group->offsets[j], first)};
            Floats wanted = strip_part(group->aims[j], first) * coupling.inverses[j] -
                            pull_on(&coupling, j, weights);
            Floats levels =
                nearest_level(grid_of(group->ladder), quotient(wanted - line.min, line.scale));
            weights[j] = line.scale * levels + line.min;
            keep_levels(group, j, first, line, levels);
        }
    }
}
