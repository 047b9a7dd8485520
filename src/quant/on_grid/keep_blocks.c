#include "quant/ggml/blocks.h"
#include "quant/matrix/matrix_kernels.h"
#include "quant/on_grid/grid_fit.h"
#include "quant/on_grid/keep_grid.h"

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
    /* An exact d and dmin are slow to seek, and a row that has too few of them gives that up. */
    int exact_tries_left;
} FittedBlock;

/* What that d and dmin cost the block, or any number from `limit` up. */
static double super_scales_cost(const FittedBlock *block, SuperScales super, double limit)
{
    double cost = 0;
    QParams qparams;
    for (size_t k = 0; k < block->count && cost < limit; k++)
        cost += grid_store(block->grid, &block->groups[k], super, &qparams);
    return cost;
}

/* A super-block subtracts its mins, so a positive one is of no use. */
static float fit_size(const GridFit *fit, bool of_mins)
{
    return of_mins ? MAX(-fit->qparams.min, 0) : fabsf(fit->qparams.scale);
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

/* The search for a K-quant's d, the unit of its scales, or for dmin, that of its mins. */
typedef struct {
    const FittedBlock *block;
    bool of_mins;
    SuperScales best;
    double least_cost;
    double tolerance; /* a cost at which the block is held exactly */
} SuperScaleSearch;

/* Takes the unit if it costs less than `limit` and than the best so far. */
static void try_super_scale(SuperScaleSearch *search, float wanted, double limit)
{
    float unit = precision_round(&precisions[STORED_F16], wanted);
    unit = unit != 0 ? unit : precisions[STORED_F16].least_spacing;
    SuperScales trial = search->best;
    if (search->of_mins)
        trial.min = -unit;
    else
        trial.scale = unit;
    limit = MIN(limit, search->least_cost);
    double cost = super_scales_cost(search->block, trial, limit);
    if (cost < limit) {
        search->least_cost = cost;
        search->best = trial;
    }
}

/* The largest scale or min is some multiple of the unit. Encoders give it one of the highest, and
 * those also come nearest where no unit is exact. With `seeks_exact` all the others are tried too.
 * Returns whether the unit is exact. */
static bool choose_super_scale(const FittedBlock *block, bool of_mins, bool seeks_exact,
                               SuperScales *super)
{
    enum { TRIED_SIZES = 8, HIGHEST_MULTIPLES = 4 };
    const Precision *multiples = &block->grid->precision;
    int top = (int)MAX(multiples->highest, -multiples->lowest);
    SuperScaleSearch search = {block, of_mins, *super, DBL_MAX, 0};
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
            try_super_scale(&search, -size / (float)top, limit);
        bool tries_all = seeks_exact && (sizes == 0 || of_mins);
        for (int below = 0; below < (tries_all ? top : HIGHEST_MULTIPLES); below++) {
            try_super_scale(&search, size / (float)(top - below),
                            below < HIGHEST_MULTIPLES ? limit : search.tolerance);
            if (search.least_cost <= search.tolerance) {
                *super = search.best;
                return true;
            }
        }
        size = next_size(block->groups, block->count, of_mins, size * 1.002F);
    }
    *super = search.best;
    return false;
}

/* `first` is the block's first weight in the matrix. */
static void keep_block(QuantizedMatrix *matrix, FittedBlock *block, size_t first,
                       const float *weights)
{
    const QuantGrid *grid = block->grid;
    size_t length = matrix->group, first_group = first / length;
    for (size_t k = 0; k < block->count; k++)
        if (!grid_fit(grid, weights + k * length, length, &block->groups[k]))
            return;
    SuperScales super = {1, 1};
    if (block->count > 1) {
        super.min = 0;
        bool exact = choose_super_scale(block, false, block->exact_tries_left > 0, &super);
        if (quant_grid_has_free_min(grid))
            exact = choose_super_scale(block, true, exact, &super) && exact;
        block->exact_tries_left += exact ? 1 : -1;
    }

    QParams found[MAX_GROUPS];
    uint8_t codes[SUPER_BLOCK];
    double before = 0, after = 0;
    for (size_t k = 0, at = 0; k < block->count; k++, at += length) {
        QParams ordinary = {matrix->scales[first_group + k], matrix->mins[first_group + k]};
        before +=
            quant_grid_error(grid, ordinary, weights + at, length, matrix->codes + first + at);
        grid_store(grid, &block->groups[k], super, &found[k]);
        after += quant_grid_round(grid, found[k], weights + at, length, codes + at);
    }
    if (!(after < GRID_ERROR_SHARE * before))
        return;
    memcpy(matrix->codes + first, codes, block->count * length);
    for (size_t k = 0; k < block->count; k++) {
        matrix->scales[first_group + k] = found[k].scale;
        matrix->mins[first_group + k] = found[k].min;
    }
    if (block->count > 1) {
        matrix->d[first / SUPER_BLOCK] = super.scale;
        matrix->dmin[first / SUPER_BLOCK] = super.min;
    }
}

size_t keep_blocks_find_row(const Type *type, const float *weights, size_t rows, size_t columns)
{
    if (type->kind != TYPE_KIND_QUANTIZED || type_has_codebook(type))
        return rows;
    QuantizedMatrix described = {.type = type};
    matrix_kernels(&described)->describe(&described);
    size_t row = 0;
    while (row < rows &&
           !grid_probe(&described.grid, weights + row * columns, columns, described.group))
        row++;
    return row;
}

void keep_blocks(QuantizedMatrix *matrix, size_t first_row, size_t rows, const float *weights)
{
    if (matrix->grid.codebook)
        return;
    size_t columns = matrix->columns;
    size_t length = matrix->grid.scale == STORED_MULTIPLE ? SUPER_BLOCK : matrix->group;
    FittedBlock block;
    block.grid = &matrix->grid;
    block.count = length / matrix->group;
    for (size_t row = first_row; row < first_row + rows; row++, weights += columns) {
        if (!grid_probe(&matrix->grid, weights, columns, matrix->group))
            continue;
        block.exact_tries_left = 2;
        for (size_t at = 0; at < columns; at += length)
            keep_block(matrix, &block, row * columns + at, weights + at);
    }
}
