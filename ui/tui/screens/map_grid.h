/* The tensors that can be quantized, as a grid with a row for each role and a column for each
 * block's number. */
#pragma once

#include "tui/actions/selection.h"

/* In place of a row or a column: all of them. */
enum { GRID_ALL = -1 };

typedef struct {
    uint32_t role;
    bool spans; /* it belongs to no block, and has one cell for the whole row */
} GridRow;

typedef struct {
    GArray *rows;    /* of GridRow */
    GArray *numbers; /* of unsigned: each column's block */
    int row_count, column_count;
    uint32_t *tensors; /* cell after cell, along each row */
    uint64_t *cells;   /* the row and column of each of those */
    size_t count;
} MapGrid;

void grid_start(MapGrid *grid, const Workspace *workspace);
void grid_clear(MapGrid *grid);

static inline const GridRow *grid_row(const MapGrid *grid, int row)
{
    return &g_array_index(grid->rows, GridRow, row);
}

/* One cell, without a name. */
Selection grid_cell(const MapGrid *grid, int row, int column);

/* A new array of the tensors in a cell, a row, a column or everything. */
GArray *grid_select(const MapGrid *grid, int row, int column);
