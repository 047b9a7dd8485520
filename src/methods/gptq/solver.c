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

static size_t tries_for(const ScaleLadder *ladder)
{
    return ladder->codebook ? VECTOR_TRIES : ladder->offset_snap == SNAP_ZERO ? TRIES : 3 * TRIES;
}

size_t gptq_group_size(const QuantizedMatrix *lattice)
{
    bool range_is_free = !lattice->scheme || lattice->scheme->range == RANGE_MSE;
    /* E2M1's encoder tries nearly every step, so a search wins back less than is lost by rounding
     * the columns in groups, and not strictly by their loudness. */
    bool pays = lattice->ladder.rungs != RUNGS_E2M1;
    return pays && range_is_free && lattice->adjustable && lattice->group <= MAX_SEARCHED_GROUP
               ? lattice->group
               : 1;
}

size_t gptq_vector_size(const QuantizedMatrix *lattice)
{
    return lattice->ladder.codebook ? OCTET : 1;
}

typedef struct {
    QuantizedMatrix *lattice;
    const float *weights, *importance;
    size_t rows; /* of a task */
} EncodeTask;

static bool encode_rows(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED)
{
    const EncodeTask *all = context;
    size_t first = task * all->rows;
    quantized_matrix_encode(all->lattice, first, MIN(all->rows, all->lattice->rows - first),
                            all->weights + first * all->lattice->columns, all->importance);
    return true;
}

bool gptq_encode(QuantizedMatrix *lattice, const float *weights, const float *importance,
                 const Runtime *runtime, GError **error)
{
    size_t quantum =
        quantized_matrix_row_multiple(lattice->type, lattice->scheme, lattice->columns);
    EncodeTask all = {lattice, weights, importance, round_up(ENCODED_ROWS, quantum)};
    return runtime_spread(runtime, divide_up(lattice->rows, all.rows), encode_rows, &all, error);
}

typedef struct {
    const GptqSolver *solver;
    QuantizedMatrix *lattice;
    const float *weights;
    size_t first, end;      /* the places of this round's rows */
    float *row_corrections; /* NULL, or what each of them makes up for */
    float *errors;          /* NULL, or gets each place's row of weights less their codes' */
} SolverRound;

/* Some rows side by side. Spare lanes repeat the first. */
typedef struct {
    const SolverRound *round;
    size_t count;
    size_t starts[STRIP]; /* of the rows, among the weights */
    Strip *misses;        /* by place: a weight, and once it is rounded its error */
    Strip aims[PANEL];
} SolverStrip;

static size_t row_at(const SolverRound *round, size_t place)
{
    return round->solver->rows ? round->solver->rows->order[place] : place;
}

/* Adds to `aims` what the misses in some places mean for some others. */
static bool add_aims(const SolverStrip *work, size_t first, size_t count, size_t from, size_t end,
                     Strip *aims, GError **error)
{
    const DampedCholesky *cholesky = work->round->solver->columns;
    Matmul product = {
        .rows = count,
        .depth = end - from,
        .columns = STRIP,
        .left = {cholesky->factor + first * cholesky->size + from, cholesky->size, false},
        .right = {work->misses[from], STRIP, false},
        .stride = STRIP,
        .accumulate = true};
    product.result = *aims;
    return from == end || matmul_here(&product, error);
}

static void take_lines(const SolverStrip *work, size_t column, float *steps, float *offsets)
{
    const QuantizedMatrix *lattice = work->round->lattice;
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t group = (work->starts[lane] + column) / lattice->group;
        steps[lane] = lattice->scales[group];
        offsets[lane] = lattice->offsets[group];
    }
}

static void search_line(const SolverStrip *work, size_t column, GptqGroup group)
{
    QuantizedMatrix *lattice = work->round->lattice;
    Strip step_units, offset_units;
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t block = (work->starts[lane] + column) / SUPER_BLOCK;
        step_units[lane] = lattice->d[block];
        offset_units[lane] = lattice->dmin[block];
    }
    group.d = step_units;
    group.dmin = offset_units;
    take_lines(work, column, *group.scales, *group.offsets);
    matrix_kernels(lattice)->search(&group, tries_for(group.ladder));
    for (size_t lane = 0; lane < work->count; lane++) {
        size_t line = (work->starts[lane] + column) / lattice->group;
        lattice->scales[line] = (*group.scales)[lane];
        lattice->offsets[line] = (*group.offsets)[lane];
    }
}

static void round_run(SolverStrip *work, size_t first, size_t count, Strip *aims)
{
    const DampedCholesky *cholesky = work->round->solver->columns;
    QuantizedMatrix *lattice = work->round->lattice;
    const uint32_t *columns = cholesky->order + first;
    Strip steps[FIXED_RUN], offsets[FIXED_RUN];
    Strip codes[MAX_SEARCHED_GROUP], weights[MAX_SEARCHED_GROUP];
    GptqGroup group = {.ladder = &lattice->ladder,
                       .length = count,
                       .factor = damped_cholesky_triangle(cholesky, first, count).values,
                       .stride = cholesky->size,
                       .aims = aims,
                       .scales = steps,
                       .offsets = offsets,
                       .codes = codes,
                       .weights = weights};
    if (cholesky->group > 1) {
        search_line(work, columns[0], group);
    } else {
        for (size_t i = 0; i < count; i++)
            take_lines(work, columns[i], steps[i], offsets[i]);
        matrix_kernels(lattice)->round(&group);
    }
    row_kernels()->add(work->misses[first], *weights, -1, count * STRIP);
    for (size_t lane = 0; lane < work->count; lane++)
        for (size_t i = 0; i < count; i++)
            lattice->codes[work->starts[lane] + columns[i]] = (uint8_t)codes[i][lane];
}

static bool round_columns(SolverStrip *work, GError **error)
{
    const DampedCholesky *cholesky = work->round->solver->columns;
    size_t run = cholesky->group > 1 ? cholesky->group : FIXED_RUN, panel = PANEL / run * run;
    for (size_t end = cholesky->size, start; end > 0; end = start) {
        start = end - MIN(end, panel);
        memset(work->aims, 0, sizeof work->aims);
        if (!add_aims(work, start, end - start, end, cholesky->size, work->aims, error))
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
    const SolverRound *round = context;
    const uint32_t *order = round->solver->columns->order;
    size_t first = round->first + task * STRIP, columns = round->lattice->columns;
    g_autofree Strip *misses = g_new(Strip, columns);
    SolverStrip work = {round, MIN(STRIP, round->end - first), .misses = misses};
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t place = first + (lane < work.count ? lane : 0);
        const float *row = round->weights + (work.starts[lane] = row_at(round, place) * columns);
        for (size_t i = 0; i < columns; i++)
            misses[i][lane] = row[order[i]];
        for (size_t i = 0; round->row_corrections && i < columns; i++)
            misses[i][lane] += round->row_corrections[(place - round->first) * columns + order[i]];
    }
    if (!round_columns(&work, error))
        return false;
    for (size_t lane = 0; round->errors && lane < work.count; lane++) {
        float *errors = round->errors + (first + lane) * columns;
        quantized_matrix_decode(round->lattice, work.starts[lane] / columns, 1, errors);
        for (size_t i = 0; i < columns; i++)
            errors[i] = round->weights[work.starts[lane] + i] - errors[i];
    }
    return true;
}

static bool round_rows(SolverRound *round, const Runtime *runtime, GError **error)
{
    return runtime_spread(runtime, divide_up(round->end - round->first, STRIP), round_strip, round,
                          error);
}

static bool find_nudges(const SolverRound *round, const Runtime *runtime, GError **error)
{
    const DampedCholesky *cholesky = round->solver->rows;
    size_t count = round->end - round->first, columns = round->lattice->columns;
    Matmul product = {.rows = count,
                      .depth = cholesky->size - round->end,
                      .columns = columns,
                      .left = {cholesky->factor + round->first * cholesky->size + round->end,
                               cholesky->size, false},
                      .right = {round->errors + round->end * columns, columns, false},
                      .result = round->row_corrections,
                      .stride = columns};
    return product.depth == 0 ||
           (matmul(runtime, &product, error) &&
            cholesky_solve(damped_cholesky_triangle(cholesky, round->first, count), false,
                           round->row_corrections, columns, runtime, error));
}

static bool round_in_turn(SolverRound *round, const Runtime *runtime, GError **error)
{
    size_t rows = round->lattice->rows, columns = round->lattice->columns;
    size_t step = round_up(divide_up(rows, ROW_ROUNDS), STRIP);
    g_autofree float *errors = runtime_floats((rows + step) * columns, error);
    if (!errors)
        return false;
    round->errors = errors;
    round->row_corrections = errors + rows * columns;
    for (round->end = rows; round->end > 0; round->end = round->first) {
        round->first = round->end - MIN(round->end, step);
        if (!find_nudges(round, runtime, error) || !round_rows(round, runtime, error))
            return false;
    }
    return true;
}

bool gptq_quantize(const GptqSolver *solver, QuantizedMatrix *lattice, const float *weights,
                   const Runtime *runtime, GError **error)
{
    g_autofree float *importance = g_new(float, lattice->columns);
    damped_cholesky_costs(solver->columns, importance);
    SolverRound round = {solver, lattice, weights, .end = lattice->rows};
    if (!gptq_encode(lattice, weights, importance, runtime, error))
        return false;
    quantized_matrix_add_headroom(lattice);
    return (solver->rows ? round_in_turn : round_rows)(&round, runtime, error);
}
