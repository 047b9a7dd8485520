#include "methods/gptq/solver.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"
#include "quant/ggml/blocks.h"
#include "quant/matrix/matrix_kernels.h"

#include <string.h>

/* Columns go in panels, whose aims come from one product, and those in runs. Rows that make up for
 * one another go in rounds; within one they are on their own, and so can share the threads. */
enum { PANEL = 256, FIXED_RUN = 32, ROW_ROUNDS = 16, ENCODED_ROWS = 64 };

/* Lines that each group tries; three times as many where it has an offset. More gain nothing. */
enum { TRIES = 12 };
/* Likewise the multiples that a codebook's group tries. */
enum { VECTOR_TRIES = 6 };

static size_t tries_for(const Ladder *ladder)
{
    return ladder->codebook ? VECTOR_TRIES : ladder->offset_snap == SNAP_ZERO ? TRIES : 3 * TRIES;
}

size_t feedback_group(const Lattice *lattice)
{
    bool range_is_free = !lattice->coding || lattice->coding->range == RANGE_MSE;
    /* E2M1's encoder tries nearly every step, so a search wins back less than is lost by rounding
     * the columns in groups, and not strictly by their loudness. */
    bool pays = lattice->ladder.rungs != RUNGS_E2M1;
    return pays && range_is_free && lattice->adjustable && lattice->group <= LONGEST_SEARCHED_GROUP
               ? lattice->group
               : 1;
}

size_t feedback_vector(const Lattice *lattice)
{
    return lattice->ladder.codebook ? OCTET : 1;
}

typedef struct {
    Lattice *lattice;
    const float *weights, *importance;
    size_t rows; /* of a task */
} Encoded;

static bool encode_rows(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED)
{
    const Encoded *all = context;
    size_t first = task * all->rows;
    lattice_encode(all->lattice, first, MIN(all->rows, all->lattice->rows - first),
                   all->weights + first * all->lattice->columns, all->importance);
    return true;
}

bool feedback_encode(Lattice *lattice, const float *weights, const float *importance,
                     const Runtime *runtime, GError **error)
{
    size_t quantum = lattice_row_quantum(lattice->type, lattice->coding, lattice->columns);
    Encoded all = {lattice, weights, importance, round_up(ENCODED_ROWS, quantum)};
    return runtime_spread(runtime, divide_up(lattice->rows, all.rows), encode_rows, &all, error);
}

typedef struct {
    const Feedback *feedback;
    Lattice *lattice;
    const float *weights;
    size_t first, end; /* the places of this round's rows */
    float *nudges;     /* NULL, or what each of them makes up for */
    float *errors;     /* NULL, or gets each place's row of weights less their codes' */
} Round;

/* Some rows side by side. Spare lanes repeat the first. */
typedef struct {
    const Round *round;
    size_t count;
    size_t starts[STRIP]; /* of the rows, among the weights */
    Strip *misses;        /* by place: a weight, and once it is rounded its error */
    Strip aims[PANEL];
} Work;

static size_t row_at(const Round *round, size_t place)
{
    return round->feedback->rows ? round->feedback->rows->order[place] : place;
}

/* Adds to `aims` what the misses in some places mean for some others. */
static bool add_aims(const Work *work, size_t first, size_t count, size_t from, size_t end,
                     Strip *aims, GError **error)
{
    const Metric *metric = work->round->feedback->columns;
    Matmul product = {.rows = count,
                      .depth = end - from,
                      .columns = STRIP,
                      .left = {metric->factor + first * metric->size + from, metric->size, false},
                      .right = {work->misses[from], STRIP, false},
                      .stride = STRIP,
                      .accumulate = true};
    product.result = *aims;
    return from == end || matmul_here(&product, error);
}

static void take_lines(const Work *work, size_t column, float *steps, float *offsets)
{
    const Lattice *lattice = work->round->lattice;
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t group = (work->starts[lane] + column) / lattice->group;
        steps[lane] = lattice->steps[group];
        offsets[lane] = lattice->offsets[group];
    }
}

static void search_line(const Work *work, size_t column, StripGroup group)
{
    Lattice *lattice = work->round->lattice;
    Strip step_units, offset_units;
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t block = (work->starts[lane] + column) / LARGE_BLOCK;
        step_units[lane] = lattice->step_units[block];
        offset_units[lane] = lattice->offset_units[block];
    }
    group.step_units = step_units;
    group.offset_units = offset_units;
    take_lines(work, column, *group.steps, *group.offsets);
    lattice_kernels(lattice)->search(&group, tries_for(group.ladder));
    for (size_t lane = 0; lane < work->count; lane++) {
        size_t line = (work->starts[lane] + column) / lattice->group;
        lattice->steps[line] = (*group.steps)[lane];
        lattice->offsets[line] = (*group.offsets)[lane];
    }
}

static void round_run(Work *work, size_t first, size_t count, Strip *aims)
{
    const Metric *metric = work->round->feedback->columns;
    Lattice *lattice = work->round->lattice;
    const uint32_t *columns = metric->order + first;
    Strip steps[FIXED_RUN], offsets[FIXED_RUN];
    Strip codes[LONGEST_SEARCHED_GROUP], weights[LONGEST_SEARCHED_GROUP];
    StripGroup group = {.ladder = &lattice->ladder,
                        .length = count,
                        .factor = metric_triangle(metric, first, count).values,
                        .stride = metric->size,
                        .aims = aims,
                        .steps = steps,
                        .offsets = offsets,
                        .codes = codes,
                        .weights = weights};
    if (metric->group > 1) {
        search_line(work, columns[0], group);
    } else {
        for (size_t i = 0; i < count; i++)
            take_lines(work, columns[i], steps[i], offsets[i]);
        lattice_kernels(lattice)->round(&group);
    }
    row_kernels()->add(work->misses[first], *weights, -1, count * STRIP);
    for (size_t lane = 0; lane < work->count; lane++)
        for (size_t i = 0; i < count; i++)
            lattice->codes[work->starts[lane] + columns[i]] = (uint8_t)codes[i][lane];
}

static bool round_columns(Work *work, GError **error)
{
    const Metric *metric = work->round->feedback->columns;
    size_t run = metric->group > 1 ? metric->group : FIXED_RUN, panel = PANEL / run * run;
    for (size_t end = metric->size, start; end > 0; end = start) {
        start = end - MIN(end, panel);
        memset(work->aims, 0, sizeof work->aims);
        if (!add_aims(work, start, end - start, end, metric->size, work->aims, error))
            return false;
        for (size_t stop = end, first; stop > start; stop = first) {
            first = stop - MIN(stop - start, run);
            Strip *aims = work->aims + (first - start);
            if (!add_aims(work, first, stop - first, first, end, aims, error))
                return false;
            round_run(work, first, stop - first, aims);
        }
    }
    return true;
}

static bool round_strip(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Round *round = context;
    const uint32_t *order = round->feedback->columns->order;
    size_t first = round->first + task * STRIP, columns = round->lattice->columns;
    g_autofree Strip *misses = g_new(Strip, columns);
    Work work = {round, MIN(STRIP, round->end - first), .misses = misses};
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t place = first + (lane < work.count ? lane : 0);
        const float *row = round->weights + (work.starts[lane] = row_at(round, place) * columns);
        for (size_t i = 0; i < columns; i++)
            misses[i][lane] = row[order[i]];
        for (size_t i = 0; round->nudges && i < columns; i++)
            misses[i][lane] += round->nudges[(place - round->first) * columns + order[i]];
    }
    if (!round_columns(&work, error))
        return false;
    for (size_t lane = 0; round->errors && lane < work.count; lane++) {
        float *errors = round->errors + (first + lane) * columns;
        lattice_decode(round->lattice, work.starts[lane] / columns, 1, errors);
        for (size_t i = 0; i < columns; i++)
            errors[i] = round->weights[work.starts[lane] + i] - errors[i];
    }
    return true;
}

static bool round_rows(Round *round, const Runtime *runtime, GError **error)
{
    return runtime_spread(runtime, divide_up(round->end - round->first, STRIP), round_strip, round,
                          error);
}

static bool find_nudges(const Round *round, const Runtime *runtime, GError **error)
{
    const Metric *metric = round->feedback->rows;
    size_t count = round->end - round->first, columns = round->lattice->columns;
    Matmul product = {
        .rows = count,
        .depth = metric->size - round->end,
        .columns = columns,
        .left = {metric->factor + round->first * metric->size + round->end, metric->size, false},
        .right = {round->errors + round->end * columns, columns, false},
        .result = round->nudges,
        .stride = columns};
    return product.depth == 0 || (matmul(runtime, &product, error) &&
                                  triangle_solve(metric_triangle(metric, round->first, count),
                                                 false, round->nudges, columns, runtime, error));
}

static bool round_in_turn(Round *round, const Runtime *runtime, GError **error)
{
    size_t rows = round->lattice->rows, columns = round->lattice->columns;
    size_t step = round_up(divide_up(rows, ROW_ROUNDS), STRIP);
    g_autofree float *errors = runtime_floats((rows + step) * columns, error);
    if (!errors)
        return false;
    round->errors = errors;
    round->nudges = errors + rows * columns;
    for (round->end = rows; round->end > 0; round->end = round->first) {
        round->first = round->end - MIN(round->end, step);
        if (!find_nudges(round, runtime, error) || !round_rows(round, runtime, error))
            return false;
    }
    return true;
}

bool feedback_round(const Feedback *feedback, Lattice *lattice, const float *weights,
                    const Runtime *runtime, GError **error)
{
    g_autofree float *importance = g_new(float, lattice->columns);
    metric_costs(feedback->columns, importance);
    Round round = {feedback, lattice, weights, .end = lattice->rows};
    if (!feedback_encode(lattice, weights, importance, runtime, error))
        return false;
    lattice_leave_room(lattice);
    return (feedback->rows ? round_in_turn : round_rows)(&round, runtime, error);
}
