#include "quant/on_grid/keep_blocks.h"

#include "quant/ggml/blocks.h"
#include "quant/matrix/matrix_kernels.h"
#include "quant/on_grid/grid_fit.h"

#include <float.h>
#include <glib.h>
#include <math.h>
#include <string.h>

enum { MAX_GROUPS = LARGE_BLOCK / GRID_LEAST_GROUP };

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
    GridLine line;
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
static void keep_block(Lattice *lattice, FittedBlock *block, size_t first, const float *weights)
{
    const QuantGrid *grid = block->grid;
    size_t length = lattice->group, first_group = first / length;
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

    GridLine lines[MAX_GROUPS];
    uint8_t codes[LARGE_BLOCK];
    double before = 0, after = 0;
    for (size_t k = 0, at = 0; k < block->count; k++, at += length) {
        GridLine ordinary = {lattice->steps[first_group + k], lattice->offsets[first_group + k]};
        before +=
            quant_grid_error(grid, ordinary, weights + at, length, lattice->codes + first + at);
        grid_store(grid, &block->groups[k], units, &lines[k]);
        after += quant_grid_round(grid, lines[k], weights + at, length, codes + at);
    }
    if (!(after < GRID_ERROR_SHARE * before))
        return;
    memcpy(lattice->codes + first, codes, block->count * length);
    for (size_t k = 0; k < block->count; k++) {
        lattice->steps[first_group + k] = lines[k].scale;
        lattice->offsets[first_group + k] = lines[k].min;
    }
    if (block->count > 1) {
        lattice->step_units[first / LARGE_BLOCK] = units.scale;
        lattice->offset_units[first / LARGE_BLOCK] = units.min;
    }
}

size_t keep_blocks_find_row(const Type *type, const float *weights, size_t rows, size_t columns)
{
    if (type->kind != TYPE_KIND_QUANTIZED || type_has_codebook(type))
        return rows;
    Lattice described = {.type = type};
    lattice_kernels(&described)->describe(&described);
    QuantGrid grid = quant_grid_of_ladder(&described.ladder);
    size_t row = 0;
    while (row < rows && !grid_probe(&grid, weights + row * columns, columns, described.group))
        row++;
    return row;
}

void keep_blocks(Lattice *lattice, size_t first_row, size_t rows, const float *weights)
{
    if (lattice->ladder.codebook)
        return;
    QuantGrid grid = quant_grid_of_ladder(&lattice->ladder);
    size_t columns = lattice->columns;
    size_t length = lattice->ladder.step_snap == SNAP_MULTIPLE ? LARGE_BLOCK : lattice->group;
    FittedBlock block;
    block.grid = &grid;
    block.count = length / lattice->group;
    for (size_t row = first_row; row < first_row + rows; row++, weights += columns) {
        if (!grid_probe(&grid, weights, columns, lattice->group))
            continue;
        block.patience = 2;
        for (size_t at = 0; at < columns; at += length)
            keep_block(lattice, &block, row * columns + at, weights + at);
    }
}
