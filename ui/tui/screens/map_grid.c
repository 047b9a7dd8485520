#include "tui/screens/map_grid.h"

#include "base/integers.h"

#include <stdlib.h>

static uint64_t cell_key(const MapGrid *grid, int row, int column)
{
    return (uint64_t)row << 32 | (uint32_t)(grid_row(grid, row)->spans ? 0 : column);
}

typedef struct {
    uint64_t cell;
    uint32_t tensor;
} GridEntry;

static int compare_entries(const void *left, const void *right)
{
    const GridEntry *a = left, *b = right;
    if (a->cell != b->cell)
        return a->cell < b->cell ? -1 : 1;
    return (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

void grid_start(MapGrid *grid, const Workspace *workspace)
{
    const Catalog *catalog = workspace->catalog;
    const TensorTree *tensor_tree = workspace->tensor_tree;
    *grid = (MapGrid){.rows = g_array_new(FALSE, FALSE, sizeof(GridRow)),
                      .numbers = g_array_new(FALSE, FALSE, sizeof(unsigned))};

    /* Both hold a position plus one. */
    g_autofree int *row_of_role = g_new0(int, tensor_tree->roles->len);
    g_autofree int *column_of_number = g_new0(int, tensor_tree->largest_number + 1);
    for (size_t i = 0; i < catalog->count; i++) {
        const TreePosition *place = &tensor_tree->places[i];
        GridRow row = {place->role, place->block == TENSOR_TREE_NO_BLOCK};
        if (catalog->tensors[i].fixed_type)
            continue;
        if (!row_of_role[row.role])
            row_of_role[row.role] = (int)g_array_append_val(grid->rows, row)->len;
        column_of_number[place->numbers[0]] |= !row.spans;
    }
    for (unsigned number = 0; number <= tensor_tree->largest_number; number++)
        if (column_of_number[number])
            column_of_number[number] = (int)g_array_append_val(grid->numbers, number)->len;
    grid->row_count = (int)grid->rows->len;
    grid->column_count = MAX((int)grid->numbers->len, 1);

    g_autofree GridEntry *entries = g_new(GridEntry, catalog->count);
    for (uint32_t i = 0; i < catalog->count; i++) {
        const TreePosition *place = &tensor_tree->places[i];
        if (!catalog->tensors[i].fixed_type)
            entries[grid->count++] = (GridEntry){cell_key(grid, row_of_role[place->role] - 1,
                                                          column_of_number[place->numbers[0]] - 1),
                                                 i};
    }
    qsort(entries, grid->count, sizeof(GridEntry), compare_entries);
    grid->tensors = g_new(uint32_t, catalog->count);
    grid->cells = g_new(uint64_t, catalog->count);
    for (size_t i = 0; i < grid->count; i++) {
        grid->tensors[i] = entries[i].tensor;
        grid->cells[i] = entries[i].cell;
    }
}

void grid_clear(MapGrid *grid)
{
    g_array_unref(grid->rows);
    g_array_unref(grid->numbers);
    g_free(grid->tensors);
    g_free(grid->cells);
}

static size_t first_from(const MapGrid *grid, uint64_t cell)
{
    return search_count_below(grid->cells, grid->count, cell);
}

Selection grid_cell(const MapGrid *grid, int row, int column)
{
    size_t start = first_from(grid, cell_key(grid, row, column));
    return (Selection){grid->tensors + start,
                       first_from(grid, cell_key(grid, row, column) + 1) - start, NULL};
}

GArray *grid_select(const MapGrid *grid, int row, int column)
{
    GArray *tensors = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (size_t i = 0; i < grid->count; i++) {
        int its_row = (int)(grid->cells[i] >> 32), its_column = (int)(grid->cells[i] & UINT32_MAX);
        bool in_column = column == GRID_ALL ||
                         (grid_row(grid, its_row)->spans ? row != GRID_ALL : its_column == column);
        if (in_column && (row == GRID_ALL || its_row == row))
            g_array_append_val(tensors, grid->tensors[i]);
    }
    return tensors;
}
