#include "quant/on_grid/keep_groups.h"

#include "quant/on_grid/grid_fit.h"
#include "quant/scaled/groups/double_quant.h"

#include <glib.h>
#include <math.h>
#include <string.h>

typedef struct {
    const Coding *coding;
    QuantGrid grid;
    Coded *coded;
    uint8_t *codes; /* room for a group's */
} GridKeeper;

static bool find_line(const GridKeeper *keeper, const float *weights, size_t count, GridLine *line)
{
    GridFits fits;
    GridUnits units = {coding_has_two_scales(keeper->coding) ? keeper->coded->shared.scale : 1, 1};
    if (!grid_fit(&keeper->grid, weights, count, &fits))
        return false;
    grid_store(&keeper->grid, &fits, units, line);
    /* Readers divide by a scale. */
    return line->scale != 0;
}

/* For the span's group `group`, which starts at its weight `first`. */
static bool keep_group(const GridKeeper *keeper, size_t group, size_t first, const float *weights,
                       size_t count, uint8_t *codes)
{
    const QuantGrid *grid = &keeper->grid;
    Coded *coded = keeper->coded;
    GridLine line, ordinary = quant_grid_line(keeper->coding, coded, first);
    if (!find_line(keeper, weights, count, &line))
        return false;
    double error = quant_grid_round(grid, line, weights, count, keeper->codes);
    if (!(error < GRID_ERROR_SHARE * quant_grid_error(grid, ordinary, weights, count, codes)))
        return false;
    memcpy(codes, keeper->codes, count);
    coded->scales[group] = line.scale;
    if (keeper->coding->levels == LEVELS_LLM_INT8)
        coded->scales[group] = precision_round(&grid->precision, line.scale * INT8_MAX);
    coded->offsets[group] =
        grid->min_kind == MIN_ZERO_POINT ? fabsf(roundf(line.min / line.scale)) : line.min;
    return true;
}

static void keep_groups(const GridKeeper *keeper, const float *weights, size_t length)
{
    Coded *coded = keeper->coded;
    size_t unit = keep_coded_unit(keeper->coding, coded->columns);
    for (size_t start = 0; start < coded->count; start += unit) {
        size_t end = MIN(start + unit, coded->count);
        if (!grid_probe(&keeper->grid, weights + start, end - start, length))
            continue;
        for (size_t at = start; at < end; at += length)
            keep_group(keeper, at / length, at, weights + at, MIN(length, end - at),
                       coded->codes + at);
    }
}

static void keep_tiles(const GridKeeper *keeper, const float *weights)
{
    Coded *coded = keeper->coded;
    size_t side = keeper->coding->group, columns = coded->columns, rows = coded->count / columns;
    g_autofree float *tile = g_new(float, side *side);
    g_autofree uint8_t *codes = g_malloc(side * side);
    for (size_t top = 0, group = 0; top < rows; top += side) {
        for (size_t left = 0; left < columns; left += side, group++) {
            size_t height = MIN(side, rows - top), width = MIN(side, columns - left);
            size_t first = top * columns + left;
            if (!grid_probe(&keeper->grid, weights + first, width, width))
                continue;
            for (size_t row = 0; row < height; row++) {
                memcpy(tile + row * width, weights + first + row * columns, width * sizeof(float));
                memcpy(codes + row * width, coded->codes + first + row * columns, width);
            }
            if (!keep_group(keeper, group, first, tile, height * width, codes))
                continue;
            for (size_t row = 0; row < height; row++)
                memcpy(coded->codes + first + row * columns, codes + row * width, width);
        }
    }
}

/* Double quantization rounds the scales of a run together, so all of its codes are chosen again. */
static void keep_runs(const GridKeeper *keeper, const float *weights)
{
    Coded *coded = keeper->coded;
    size_t length = keeper->coding->group;
    Scheme scheme = scheme_of(keeper->coding);
    for (size_t run = 0, start = 0; start < coded->count; run++, start += CODING_RUN * length) {
        size_t end = MIN(start + CODING_RUN * length, coded->count), groups = 0;
        if (!grid_probe(&keeper->grid, weights + start, end - start, length))
            continue;
        float *scales = coded->scales + run * CODING_RUN;
        Batch batch;
        for (size_t at = start; at < end; at += length, groups++) {
            GridLine line;
            bool found = find_line(keeper, weights + at, MIN(length, end - at), &line);
            batch.scales[groups] = found ? line.scale : scales[groups];
        }
        double_quant_store(&scheme, &batch, groups, coded, run);
        memcpy(scales, batch.scales, groups * sizeof(float));
        for (size_t at = start; at < end; at += length)
            quant_grid_round(&keeper->grid, quant_grid_line(keeper->coding, coded, at),
                             weights + at, MIN(length, end - at), coded->codes + at);
    }
}

void keep_coded(const Coding *coding, const float *weights, Coded *coded)
{
    /* Scales of a byte each are too coarse for a grid of integers. */
    if (coding->range != RANGE_MSE || coding->rotated || coding->grain == GRAIN_TENSOR ||
        (coding->double_quant && !levels_are_table(coding->levels)))
        return;
    size_t length = coding->grain == GRAIN_CHANNEL ? coded->columns : coding->group;
    g_autofree uint8_t *codes = g_malloc(coding->grain == GRAIN_TILE ? length * length : length);
    GridKeeper keeper = {coding, quant_grid_of_coding(coding), coded, codes};
    if (coding->grain == GRAIN_TILE)
        keep_tiles(&keeper, weights);
    else if (coding->double_quant)
        keep_runs(&keeper, weights);
    else
        keep_groups(&keeper, weights, length);
}
