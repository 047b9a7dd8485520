#include "quant/on_grid/grid_fit.h"
#include "quant/on_grid/keep_grid.h"
#include "quant/scaled/groups/groups.h"

#include <glib.h>
#include <math.h>
#include <string.h>

typedef struct {
    const QuantScheme *scheme;
    QuantGrid grid;
    QuantizedSpan *span;
    uint8_t *codes; /* room for a group's */
} GridKeeper;

static bool find_qparams(const GridKeeper *keeper, const float *weights, size_t count,
                         QParams *qparams)
{
    GridFits fits;
    SuperScales super = {scheme_is_nvfp4(keeper->scheme) ? keeper->span->shared.scale : 1, 1};
    if (!grid_fit(&keeper->grid, weights, count, &fits))
        return false;
    grid_store(&keeper->grid, &fits, super, qparams);
    /* Engines divide by a scale. */
    return qparams->scale != 0;
}

/* For the span's group `group`, which starts at its weight `first`. */
static bool keep_group(const GridKeeper *keeper, size_t group, size_t first, const float *weights,
                       size_t count, uint8_t *codes)
{
    const QuantGrid *grid = &keeper->grid;
    QuantizedSpan *span = keeper->span;
    QParams qparams, ordinary = span_qparams(keeper->scheme, span, first);
    if (!find_qparams(keeper, weights, count, &qparams))
        return false;
    double error = quant_grid_round(grid, qparams, weights, count, keeper->codes);
    if (!(error < GRID_ERROR_SHARE * quant_grid_error(grid, ordinary, weights, count, codes)))
        return false;
    memcpy(codes, keeper->codes, count);
    span->scales[group] = qparams.scale;
    if (keeper->scheme->levels == LEVELS_LLM_INT8)
        span->scales[group] = precision_round(&grid->precision, qparams.scale * INT8_MAX);
    span->offsets[group] = quant_grid_offset(grid, qparams);
    return true;
}

static void keep_row_groups(const GridKeeper *keeper, const float *weights, size_t length)
{
    QuantizedSpan *span = keeper->span;
    size_t unit = keep_groups_unit(keeper->scheme, span->columns);
    for (size_t start = 0; start < span->count; start += unit) {
        size_t end = MIN(start + unit, span->count);
        if (!grid_probe(&keeper->grid, weights + start, end - start, length))
            continue;
        for (size_t at = start; at < end; at += length)
            keep_group(keeper, at / length, at, weights + at, MIN(length, end - at),
                       span->codes + at);
    }
}

static void keep_tiles(const GridKeeper *keeper, const float *weights)
{
    QuantizedSpan *span = keeper->span;
    size_t side = keeper->scheme->group, columns = span->columns, rows = span->count / columns;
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
                memcpy(codes + row * width, span->codes + first + row * columns, width);
            }
            if (!keep_group(keeper, group, first, tile, height * width, codes))
                continue;
            for (size_t row = 0; row < height; row++)
                memcpy(span->codes + first + row * columns, codes + row * width, width);
        }
    }
}

/* Double quantization rounds the scales of a run together, so all of its codes are chosen again. */
static void keep_runs(const GridKeeper *keeper, const float *weights)
{
    QuantizedSpan *span = keeper->span;
    size_t length = keeper->scheme->group;
    GroupSpec spec = group_spec_of(keeper->scheme);
    for (size_t run = 0, start = 0; start < span->count; run++, start += NESTED_BLOCK * length) {
        size_t end = MIN(start + NESTED_BLOCK * length, span->count), groups = 0;
        if (!grid_probe(&keeper->grid, weights + start, end - start, length))
            continue;
        float *scales = span->scales + run * NESTED_BLOCK;
        GroupBatch batch;
        for (size_t at = start; at < end; at += length, groups++) {
            QParams qparams;
            bool found = find_qparams(keeper, weights + at, MIN(length, end - at), &qparams);
            batch.scales[groups] = found ? qparams.scale : scales[groups];
        }
        double_quant_store(&spec, &batch, groups, span, run);
        memcpy(scales, batch.scales, groups * sizeof(float));
        for (size_t at = start; at < end; at += length)
            quant_grid_round(&keeper->grid, span_qparams(keeper->scheme, span, at), weights + at,
                             MIN(length, end - at), span->codes + at);
    }
}

void keep_groups(const QuantScheme *scheme, const float *weights, QuantizedSpan *span)
{
    /* Scales of a byte each are too coarse for a grid of integers. */
    if (scheme->range != RANGE_MSE || scheme->rotated || scheme->granularity == PER_TENSOR ||
        (scheme->double_quant && !levels_are_table(scheme->levels)))
        return;
    size_t length = scheme_group_length(scheme, span->columns, span->count);
    g_autofree uint8_t *codes =
        g_malloc(scheme->granularity == PER_TILE ? length * length : length);
    GridKeeper keeper = {scheme, quant_grid_of_scheme(scheme), span, codes};
    if (scheme->granularity == PER_TILE)
        keep_tiles(&keeper, weights);
    else if (scheme->double_quant)
        keep_runs(&keeper, weights);
    else
        keep_row_groups(&keeper, weights, length);
}
