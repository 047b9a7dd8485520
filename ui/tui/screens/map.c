/* Screen 3: roles by blocks as a heat map. The cursor can also rest on a role's name or a block's
 * number, and then selects that whole row or column. */
#include "base/integers.h"
#include "tui/actions/selection.h"
#include "tui/screens/detail.h"
#include "tui/screens/map_heat.h"
#include "tui/widgets/list.h"
#include "tui/widgets/loss_text.h"

#include <stdlib.h>

/* In place of a row or a column: all of them. */
enum { GRID_ALL = -1 };

typedef struct {
    uint32_t role;
    bool spans; /* it belongs to no block, and has one cell for the whole row */
} GridRow;

/* The tensors that can be quantized, with a row for each role and a column for each block. */
typedef struct {
    GArray *rows;    /* of GridRow */
    GArray *numbers; /* of unsigned: each column's block */
    int row_count, column_count;
    uint32_t *tensors; /* cell after cell, along each row */
    uint64_t *cells;   /* the row and column of each of those */
    size_t count;
} MapGrid;

static const GridRow *grid_row(const MapGrid *grid, int row)
{
    return &g_array_index(grid->rows, GridRow, row);
}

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

static void grid_start(MapGrid *grid, const Workspace *workspace)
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

/* One cell's tensors, without a name. */
static Selection grid_cell(const MapGrid *grid, int row, int column)
{
    uint64_t key = cell_key(grid, row, column);
    size_t start = search_count_below(grid->cells, grid->count, key);
    size_t end = search_count_below(grid->cells, grid->count, key + 1);
    return (Selection){grid->tensors + start, end - start, NULL};
}

/* A new array of the tensors in a cell, a row, a column or everything. */
static GArray *grid_select(const MapGrid *grid, int row, int column)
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

enum { MAX_CELL_WIDTH = 18, MAX_CELL_HEIGHT = 6, MAX_LABELS_MEASURED = 1000 };

typedef struct {
    MapGrid grid;
    HeatView view;
    int row, column; /* either may be GRID_ALL */
    int top, left;   /* the first cell in view */
    int page;
} MapScreen;

/* How the grid lies on the screen. */
typedef struct {
    Rect labels, numbers, cells;
    int cell_width, cell_height;
    int rows, columns; /* in view */
} MapGeometry;

static void *create(App *app)
{
    MapScreen *map = g_new0(MapScreen, 1);
    grid_start(&map->grid, app->workspace);
    while (map->row + 1 < map->grid.row_count && grid_row(&map->grid, map->row)->spans)
        map->row++;
    return map;
}

static void destroy(void *state)
{
    MapGrid *grid = &((MapScreen *)state)->grid;
    g_array_unref(grid->rows);
    g_array_unref(grid->numbers);
    g_free(grid->tensors);
    g_free(grid->cells);
    g_free(state);
}

static const char *role_label(const App *app, const MapScreen *map, int row)
{
    return tensor_tree_role(app->workspace->tensor_tree, grid_row(&map->grid, row)->role)->label;
}

static unsigned block_number(const MapScreen *map, int column)
{
    return map->grid.numbers->len ? g_array_index(map->grid.numbers, unsigned, column) : 0;
}

static char *selection_name(const App *app, const MapScreen *map, const GArray *tensors)
{
    if (tensors->len == 1)
        return tensor_tree_name(app->workspace->tensor_tree, g_array_index(tensors, uint32_t, 0));
    if (map->row == GRID_ALL)
        return map->column == GRID_ALL
                   ? g_strdup("every matrix")
                   : g_strdup_printf("block %u", block_number(map, map->column));
    if (map->column == GRID_ALL)
        return g_strdup_printf("every %s", role_label(app, map, map->row));
    return g_strdup_printf("%s of block %u", role_label(app, map, map->row),
                           block_number(map, map->column));
}

static int scrolled(int first, int cursor, int shown, int count)
{
    if (cursor != GRID_ALL)
        first = CLAMP(first, cursor - shown + 1, cursor);
    return MAX(MIN(first, count - shown), 0);
}

static MapGeometry lay_out(const App *app, MapScreen *map, Rect area)
{
    const MapGrid *grid = &map->grid;
    int label_width = draw_width("all");
    for (int row = 0; row < MIN(grid->row_count, MAX_LABELS_MEASURED); row++) {
        int width = draw_width(role_label(app, map, row));
        label_width = MAX(label_width, MIN(width, area.width / 3));
    }
    MapGeometry geometry = {.labels = rect_take_left(&area, label_width + 1)};
    geometry.numbers = rect_take_top(&area, 1);
    geometry.cells = area;
    geometry.cell_width = CLAMP(area.width / grid->column_count, 1, MAX_CELL_WIDTH);
    geometry.cell_height = CLAMP(area.height / grid->row_count, 1, MAX_CELL_HEIGHT);
    geometry.columns = MIN(grid->column_count, area.width / geometry.cell_width);
    map->page = geometry.rows = MAX(MIN(grid->row_count, area.height / geometry.cell_height), 1);
    map->top = scrolled(map->top, map->row, geometry.rows, grid->row_count);
    map->left = scrolled(map->left, map->column, geometry.columns, grid->column_count);
    return geometry;
}

static void make_target(const MapScreen *map, Rect rect, int row, int column)
{
    draw_target(rect, ACTION_POINT, (row + 1) * (map->grid.column_count + 1) + column + 1);
}

static void draw_numbers(const MapScreen *map, const MapGeometry *geometry)
{
    int digits = draw_width(text_short("%u", block_number(map, map->grid.column_count - 1)).text);
    int every = 2 * geometry->cell_width > digits ? 2 : 5; /* the step between numbered columns */
    if (geometry->cell_width > digits)
        every = 1;
    for (int shown = 0; shown < geometry->columns && map->grid.numbers->len > 0; shown++) {
        int column = map->left + shown;
        bool current = column == map->column;
        bool crowded =
            map->column != GRID_ALL && ABS(column - map->column) * geometry->cell_width <= digits;
        ShortText number = text_short("%u", block_number(map, column));
        Pen pen = pen_at(geometry->numbers, 0);
        pen.x += shown * geometry->cell_width;
        make_target(map, (Rect){pen.x, pen.y, geometry->cell_width, 1}, GRID_ALL, column);
        pen.x += MAX(geometry->cell_width - draw_width(number.text), 0) / 2;
        if (current)
            pen_text(&pen, map->row == GRID_ALL ? STYLE_SELECTED : STYLE_KEY, number.text);
        else if (!crowded && column % every == 0)
            pen_text(&pen, STYLE_DIM, number.text);
    }
}

static void draw_label(const MapScreen *map, Rect rect, int row, const char *text)
{
    Style style = row == GRID_ALL ? STYLE_DIM : STYLE_PLAIN;
    if (row == map->row)
        style = map->column == GRID_ALL ? STYLE_SELECTED : STYLE_KEY;
    Pen pen = pen_at(rect, (rect.height - 1) / 2);
    pen_tail(&pen, style, rect.width - 1, text);
    make_target(map, rect, row, GRID_ALL);
}

/* The scale is that of the cells in view, so all are added up before any is drawn. */
static void draw_cells(App *app, const MapScreen *map, const MapGeometry *geometry, Heat *heat)
{
    typedef struct {
        GroupTotals total;
        Rect rect;
        bool selected;
    } MapCell;
    g_autoptr(GArray) cells = g_array_new(FALSE, FALSE, sizeof(MapCell));
    for (int row = map->top; row < map->top + geometry->rows; row++) {
        bool spans = grid_row(&map->grid, row)->spans;
        int y = geometry->cells.y + (row - map->top) * geometry->cell_height;
        draw_label(map,
                   (Rect){geometry->labels.x, y, geometry->labels.width, geometry->cell_height},
                   row, role_label(app, map, row));
        for (int shown = 0; shown < (spans ? 1 : geometry->columns); shown++) {
            int column = map->left + shown;
            Selection members = grid_cell(&map->grid, row, column);
            bool in_row = map->row == GRID_ALL || map->row == row;
            bool in_column =
                map->column == GRID_ALL || (spans ? map->row == row : map->column == column);
            Rect rect = {geometry->cells.x + shown * geometry->cell_width, y,
                         geometry->cell_width * (spans ? geometry->columns : 1),
                         geometry->cell_height};
            MapCell cell = {workspace_total(app->workspace, members.tensors, members.count), rect,
                            in_row && in_column};
            make_target(map, cell.rect, row, column);
            g_array_append_val(cells, cell);
            if (members.count > 0) {
                heat_add(heat, &cell.total);
                app_request(app, PRIORITY_IN_VIEW, members.tensors[0],
                            app->workspace->now->slots[members.tensors[0]]);
            }
        }
    }
    for (guint i = 0; i < cells->len; i++) {
        const MapCell *cell = &g_array_index(cells, MapCell, i);
        Pen pen = pen_at(cell->rect, 0);
        if (cell->total.tensors > 0)
            heat_draw_cell(heat, &cell->total, cell->rect, cell->selected);
        else if (cell->selected)
            pen_repeat(&pen, STYLE_SELECTED, " ", cell->rect.width);
    }
}

static void draw_legend(const Workspace *workspace, const MapScreen *map, const Heat *heat, Pen pen)
{
    ShortText predicted = text_short("Predicted %s", loss_label(workspace));
    const char *const names[HEAT_VIEW_COUNT] = {"Error", "Type", "Size", predicted.text};
    pen_pieces(&pen,
               &(Piece){text_short("%-5s ", names[map->view]), STYLE_STRONG, 0, {ACTION_VIEW, 0}},
               1);
    heat_draw_legend(heat, pen);
}

static void draw(App *app, void *state, Rect area)
{
    MapScreen *map = state;
    if (map->grid.row_count == 0) {
        draw_paragraph(rect_padded(area), STYLE_DIM,
                       "This model has no tensor that can be quantized.");
        return;
    }
    if (map->view == HEAT_KLD && !app->workspace->sensitivity)
        map->view = HEAT_ERROR;
    g_autoptr(GArray) tensors = grid_select(&map->grid, map->row, map->column);
    g_autofree char *name = selection_name(app, map, tensors);
    Selection selection = {(const uint32_t *)(void *)tensors->data, tensors->len, name};
    Rect pane = detail_take_foot(&area);
    area = rect_padded(area);
    Rect legend = rect_take_bottom(&area, 2);

    MapGeometry geometry = lay_out(app, map, area);
    Heat heat = {.view = map->view};
    draw_label(map, rect_take_top(&geometry.labels, 1), GRID_ALL, "all");
    draw_numbers(map, &geometry);
    draw_cells(app, map, &geometry, &heat);
    geometry.cells.width++;
    list_draw_scroll_bar(geometry.cells, map->top,
                         geometry.rows < map->grid.row_count ? map->grid.row_count : 0);
    legend.y = geometry.cells.y + geometry.rows * geometry.cell_height;
    draw_legend(app->workspace, map, &heat, pen_at(legend, 1));
    if (selection.count > 0)
        detail_draw(app, selection, pane);
    else
        app_hint(app, "Block %u has no such tensor", block_number(map, map->column));
}

static bool move(MapScreen *map, Event *event)
{
    int columns = map->grid.column_count, row = map->row, column = map->column;
    bool spans = row != GRID_ALL && grid_row(&map->grid, row)->spans;
    switch (event->action) {
    case ACTION_UP:
    case ACTION_DOWN:
        row += event->action == ACTION_UP ? -1 : 1;
        break;
    case ACTION_PAGE_UP:
    case ACTION_PAGE_DOWN:
        row += event->action == ACTION_PAGE_UP ? -map->page : map->page;
        break;
    case ACTION_LEFT:
        column = spans ? GRID_ALL : column - 1;
        break;
    case ACTION_RIGHT:
        column = spans ? MAX(column, 0) : column + 1;
        break;
    case ACTION_HOME:
    case ACTION_END:
        column = event->action == ACTION_HOME ? GRID_ALL : columns - 1;
        break;
    case ACTION_POINT:
        row = event->argument / (columns + 1) - 1;
        column = event->argument % (columns + 1) - 1;
        if (row == map->row && column == map->column) {
            event->action = ACTION_TYPE;
            return false;
        }
        break;
    default:
        return false;
    }
    map->row = CLAMP(row, GRID_ALL, map->grid.row_count - 1);
    map->column = CLAMP(column, GRID_ALL, columns - 1);
    return true;
}

static void handle(App *app, void *state, Event event)
{
    MapScreen *map = state;
    if (map->grid.row_count == 0 || move(map, &event))
        return;
    if (event.action == ACTION_VIEW) {
        map->view = (map->view + 1) % (app->workspace->sensitivity ? HEAT_VIEW_COUNT : HEAT_KLD);
        return;
    }
    g_autoptr(GArray) tensors = grid_select(&map->grid, map->row, map->column);
    g_autofree char *name = selection_name(app, map, tensors);
    selection_handle(app, (Selection){(const uint32_t *)(void *)tensors->data, tensors->len, name},
                     event);
}

const Screen screen_map = {"Map", IN_MAP, create, destroy, draw, handle};
