#include "quant/on_grid/keep_blocks.h"

#include "quant/ggml/blocks.h"
#include "quant/matrix/matrix_kernels.h"
#include "quant/on_grid/grid_fit.h"

#include <float.h>
#include <glib.h>
#include <math.h>
#include <string.h>

enum { MAX_GROUPS = SUPER_BLOCK / GRID_LEAST_GROUP };

/* The groups that are stored together: those of a super-block, or one alone. */
typedef struct {
    const QuantGrid *grid;
    GridFits groups[MAX_GROUPS];
    size_t count;
    /* Exact units are slow to seek, and a row that has too few of them gives that up. */
    int patience;
} FittedBlock;

/* What those units cost the block, or any number from `limit` up. */
static double units_cost(const FittedBlock *block, GridUnits units, double limit)
{
    double cost = 0;
    ScaleMin line;
    for (size_t k = 0; k < block->count && cost < limit; k++)
        cost += grid_store(block->grid, &block->groups[k], units, &line);
    return cost;
}

/* A super-block subtracts its mins, so a positive one is of no use. */
static float fit_size(const GridFit *fit, bool of_mins)
{
    return of_mins ? MAX(-fit->line.min, 0) : fabsf(fit->line.scale);
}

/* The least scale or min of any fit that is above `floor`, or FLT_MAX. */
static float next_size(const GridFits *groups, size_t count, bool of_mins, float floor)
{
    float least = FLT_MAX;
    for (size_t k = 0; k < count; k++) {
        for (size_t i = 0; i < groups[k].count; i++) {
            float size = fit_size(&groups[k].fits[i], of_mins);
            if (size > floor && size < least)
                least = size;
        }
    }
    return least;
}

/* The search for a K-quant's unit of scales (ggml's d) or of mins (dmin). */
typedef struct {
    const FittedBlock *block;
    bool of_mins;
    GridUnits best;
    double least_cost;
    double tolerance; /* a cost at which the block is held exactly */
} UnitSearch;

/* Takes the unit if it costs less than `limit` and than the best so far. */
static void try_unit(UnitSearch *search, float wanted, double limit)
{
    float unit = precision_round(&precision_f16, wanted);
    unit = unit != 0 ? unit : precision_f16.least_spacing;
    GridUnits trial = search->best;
    if (search->of_mins)
        trial.min = -unit;
    else
        trial.scale = unit;
    limit = MIN(limit, search->least_cost);
    double cost = units_cost(search->block, trial, limit);
    if (cost < limit) {
        search->least_cost = cost;
        search->best = trial;
    }
}

/* The largest scale or min is some multiple of the unit. Encoders give it one of the highest, and
 * those also come nearest where no unit is exact. With `seeks_exact` all the others are tried too.
 * Returns whether the unit is exact. */
static bool choose_unit(const FittedBlock *block, bool of_mins, bool seeks_exact, GridUnits *units)
{
    enum { TRIED_SIZES = 8, HIGHEST_MULTIPLES = 4 };
    const Precision *multiples = &block->grid->precision;
    int top = (int)MAX(multiples->highest, -multiples->lowest);
    UnitSearch search = {block, of_mins, *units, DBL_MAX, 0};
    float needed = 0;
    for (size_t k = 0; k < block->count; k++) {
        float least = next_size(&block->groups[k], 1, of_mins, -1);
        needed = MAX(needed, least);
        search.tolerance += block->groups[k].tolerance;
    }

    float size = needed;
    for (int sizes = 0; sizes < (seeks_exact ? TRIED_SIZES : 1) && size < FLT_MAX; sizes++) {
        double limit = sizes == 0 || of_mins ? DBL_MAX : search.tolerance;
        /* Signed multiples reach one further below zero than above it. */
        if (multiples->lowest < 0)
            try_unit(&search, -size / (float)top, limit);
        bool tries_all = seeks_exact && (sizes == 0 || of_mins);
        for (int below = 0; below < (tries_all ? top : HIGHEST_MULTIPLES); below++) {
            try_unit(&search, size / (float)(top - below),
                     below < HIGHEST_MULTIPLES ? limit : search.tolerance);
            if (search.least_cost <= search.tolerance) {
                *units = search.best;
                return true;
            }
        }
        size = next_size(block->groups, block->count, of_mins, size * 1.002F);
    }
    *units = search.best;
    return false;
}

/* `first` is the block's first weight in the lattice. */
static void keep_block(QuantizedMatrix *matrix, FittedBlock *block, size_t first,
                       const float *weights)
{
    const QuantGrid *grid = block->grid;
    size_t length = matrix->group, first_group = first / length;
    for (size_t k = 0; k < block->count; k++)
        if (!grid_fit(grid, weights + k * length, length, &block->groups[k]))
            return;
    GridUnits units = {1, 1};
    if (block->count > 1) {
        units.min = 0;
        bool exact = choose_unit(block, false, block->patience > 0, &units);
        if (grid->min_kind == MIN_STORED)
            exact = choose_unit(block, true, exact, &units) && exact;
        block->patience += exact ? 1 : -1;
    }

    ScaleMin lines[MAX_GROUPS];
    uint8_t codes[SUPER_BLOCK];
    double before = 0, after = 0;
    for (size_t k = 0, at = 0; k < block->count; k++, at += length) {
        ScaleMin ordinary = {matrix->scales[first_group + k], matrix->offsets[first_group + k]};
        before +=
            quant_grid_error(grid, ordinary, weights + at, length, matrix->codes + first + at);
        grid_store(grid, &block->groups[k], units, &lines[k]);
        after += quant_grid_round(grid, lines[k], weights + at, length, codes + at);
    }
    if (!(after < GRID_ERROR_SHARE * before))
        return;
    memcpy(matrix->codes + first, codes, block->count * length);
    for (size_t k = 0; k < block->count; k++) {
        matrix->scales[first_group + k] = lines[k].scale;
        matrix->offsets[first_group + k] = lines[k].min;
    }
    if (block->count > 1) {
        matrix->d[first / SUPER_BLOCK] = units.scale;
        matrix->dmin[first / SUPER_BLOCK] = units.min;
    }
}

size_t keep_blocks_find_row(const Type *type, const float *weights, size_t rows, size_t columns)
{
    if (type->kind != TYPE_KIND_QUANTIZED || type_has_codebook(type))
        return rows;
    QuantizedMatrix described = {.type = type};
    matrix_kernels(&described)->describe(&described);
    QuantGrid grid = quant_grid_of_ladder(&described.ladder);
    size_t row = 0;
    while (row < rows && !grid_probe(&grid, weights + row * columns, columns, described.group))
        row++;
    return row;
}

void keep_blocks(QuantizedMatrix *matrix, size_t first_row, size_t rows, const float *weights)
{
    if (matrix->ladder.codebook)
        return;
    QuantGrid grid = quant_grid_of_ladder(&matrix->ladder);
    size_t columns = matrix->columns;
    size_t length = matrix->ladder.step_snap == SNAP_MULTIPLE ? SUPER_BLOCK : matrix->group;
    FittedBlock block;
    block.grid = &grid;
    block.count = length / matrix->group;
    for (size_t row = first_row; row < first_row + rows; row++, weights += columns) {
        if (!grid_probe(&grid, weights, columns, matrix->group))
            continue;
        block.patience = 2;
        for (size_t at = 0; at < columns; at += length)
            keep_block(matrix, &block, row * columns + at, weights + at);
    }
}
