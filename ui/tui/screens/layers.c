/* Screen 1: the tree of layers, and the keys that work on it. layer_table.c draws its rows. */
#include "tui/actions/selection.h"
#include "tui/screens/detail.h"
#include "tui/screens/layer_table.h"
#include "tui/widgets/dialogs.h"

#include <string.h>

enum { RESORT_INTERVAL_US = 500000, SORT_MENU_WIDTH = 22 };

typedef struct {
    LayerTree tree;
    List list;
    unsigned plan_version, figures_version; /* that the rows were built for */
    gint64 built;
    bool follows; /* the cursor stays with its tensor when rows move, once it has been placed */

    char *search;
    /* To go back to, as the search is retyped or cancelled. */
    bool *unfolded_before;
    int cursor_before;
} LayersScreen;

static const char *const order_names[ORDER_COUNT] = {
    "the model's order", "name", "shape", "type", "size", "error", "reason", "predicted KLD"};

static const TreeRow *current_row(const LayersScreen *layers)
{
    return layers->list.cursor < (int)layers->tree.rows->len
               ? tree_row(&layers->tree, layers->list.cursor)
               : NULL;
}

static void rebuild(LayersScreen *layers)
{
    LayerTree *tree = &layers->tree;
    const TreeRow *row = layers->follows ? current_row(layers) : NULL;
    uint32_t tensor = row ? row->tensors[0] : 0;
    bool was_group = row && row->is_group, had_row = row;
    tree_rebuild(tree);
    int found = had_row ? tree_find(tree, tensor, was_group) : -1;
    layers->list.count = (int)tree->rows->len;
    layers->list.cursor =
        found >= 0 ? found : MAX(MIN(layers->list.cursor, layers->list.count - 1), 0);
    layers->plan_version = tree->workspace->plan_version;
    layers->figures_version = tree->workspace->figures_version;
    layers->built = g_get_monotonic_time();
}

static void rebuild_from_top(LayersScreen *layers)
{
    layers->follows = false;
    layers->list.cursor = 0;
    rebuild(layers);
}

static void keep_current(App *app, LayersScreen *layers)
{
    const LayerTree *tree = &layers->tree;
    bool depends_on_plan = tree->filter || (tree->order != BY_MODEL && tree->order != BY_NAME &&
                                            tree->order != BY_SHAPE);
    bool new_errors = (tree->order == BY_ERROR || tree->order == BY_KLD) &&
                      layers->figures_version != app->workspace->figures_version;
    if ((depends_on_plan && layers->plan_version != app->workspace->plan_version) ||
        (new_errors && g_get_monotonic_time() - layers->built >= RESORT_INTERVAL_US))
        rebuild(layers);
    else if (new_errors)
        app_frame_within(app, RESORT_INTERVAL_US / 1000);
}

static void *create(App *app)
{
    LayersScreen *layers = g_new0(LayersScreen, 1);
    tree_start(&layers->tree, app->workspace);
    layers->list.count = (int)layers->tree.rows->len;
    return layers;
}

static void destroy(void *state)
{
    LayersScreen *layers = state;
    tree_clear(&layers->tree);
    g_free(layers->search);
    g_free(layers->unfolded_before);
    g_free(layers);
}

static void draw(App *app, void *state, Rect area)
{
    LayersScreen *layers = state;
    keep_current(app, layers);
    Rect pane = detail_take_pane(&area);
    layer_table_draw(app, &layers->tree, &layers->list, area);
    const TreeRow *row = current_row(layers);
    if (!row) {
        app_hint(app, "No tensor passes the filter; Esc clears it");
        return;
    }
    g_autofree char *name = tree_name(&layers->tree, row);
    detail_draw(app, (Selection){row->tensors, row->count, name}, pane);
}

static bool find(LayersScreen *layers, int step)
{
    int found = tree_search(&layers->tree, layers->search, layers->list.cursor, step);
    layers->list.count = (int)layers->tree.rows->len;
    if (found >= 0)
        layers->list.cursor = found;
    return found >= 0;
}

static bool search_changed(App *app G_GNUC_UNUSED, const char *text, void *state)
{
    LayersScreen *layers = state;
    memcpy(layers->tree.unfolded, layers->unfolded_before,
           tree_group_limit(&layers->tree) * sizeof(bool));
    rebuild(layers);
    layers->list.cursor = MAX(MIN(layers->cursor_before, layers->list.count - 1), 0);
    g_free(layers->search);
    layers->search = text && *text ? g_strdup(text) : NULL;
    return !layers->search || find(layers, 0);
}

static void start_search(App *app, LayersScreen *layers)
{
    g_free(layers->unfolded_before);
    layers->unfolded_before =
        g_memdup2(layers->tree.unfolded, tree_group_limit(&layers->tree) * sizeof(bool));
    layers->cursor_before = layers->list.cursor;
    dialog_live_prompt(app, "Search", "", search_changed, layers);
}

static bool filter_changed(App *app G_GNUC_UNUSED, const char *text, void *state)
{
    LayersScreen *layers = state;
    LayerTree *tree = &layers->tree;
    g_free(tree->filter);
    tree->filter = text && *text ? g_strdup(text) : NULL;
    tree_fold_all(tree, !tree->filter);
    if (tree->filter)
        rebuild_from_top(layers);
    else
        rebuild(layers);
    return tree->shown > 0;
}

static void sort_by(App *app, int order, void *state)
{
    LayersScreen *layers = state;
    layers->tree.inverted =
        layers->tree.order == (SortOrder)order && !layers->tree.inverted && order != BY_MODEL;
    layers->tree.order = order;
    rebuild_from_top(layers);
    app_say(app, STYLE_PLAIN, "Sorted by %s", order_names[order]);
}

static void draw_order(App *app G_GNUC_UNUSED, Pen *pen, int order, void *state)
{
    pen_left(pen, STYLE_ACCENT, 1,
             ((LayersScreen *)state)->tree.order == (SortOrder)order ? "◆" : "");
    pen_text(pen, STYLE_PLAIN, order_names[order]);
}

static void regroup(App *app, LayersScreen *layers)
{
    static const char *const words[GROUPING_COUNT] = {"Grouped by block", "Grouped by role",
                                                      "Not grouped"};
    LayerTree *tree = &layers->tree;
    tree->grouping = (tree->grouping + 1) % GROUPING_COUNT;
    tree_fold_all(tree, !tree->filter);
    rebuild(layers);
    app_say(app, STYLE_PLAIN, "%s", words[tree->grouping]);
}

static void fold(LayersScreen *layers, const TreeRow *row, Action action)
{
    if (row->group == NO_GROUP || (action == ACTION_RIGHT && !row->is_group))
        return;
    bool *unfolded = &layers->tree.unfolded[row->group];
    *unfolded = action == ACTION_ACCEPT ? !*unfolded : action == ACTION_RIGHT;
    rebuild(layers);
}

static void handle_row(App *app, LayersScreen *layers, const TreeRow *row, Event event)
{
    if (event.action == ACTION_ACCEPT && !row->is_group)
        event.action = ACTION_TYPE;
    if (event.action == ACTION_ACCEPT || event.action == ACTION_LEFT ||
        event.action == ACTION_RIGHT) {
        fold(layers, row, event.action);
        return;
    }
    g_autofree char *name = tree_name(&layers->tree, row);
    selection_handle(app, (Selection){row->tensors, row->count, name}, event);
    if (event.action == ACTION_MARK)
        list_move(&layers->list, &(Event){ACTION_DOWN, 0});
}

static void handle(App *app, void *state, Event event)
{
    LayersScreen *layers = state;
    LayerTree *tree = &layers->tree;
    keep_current(app, layers);
    layers->follows = true;
    if (list_move(&layers->list, &event))
        return;
    switch (event.action) {
    case ACTION_GROUP:
        regroup(app, layers);
        break;
    case ACTION_FOLD_ALL:
        tree_fold_all(tree, tree->rows->len > tree->tops->len);
        rebuild(layers);
        break;
    case ACTION_SORT:
        dialog_menu(app, &(Menu){.title = "Sort by",
                                 .count = app->workspace->sensitivity || tree->order == BY_KLD
                                              ? ORDER_COUNT
                                              : BY_KLD,
                                 .cursor = (int)tree->order,
                                 .width = SORT_MENU_WIDTH,
                                 .draw_row = draw_order,
                                 .chosen = sort_by,
                                 .closure = {layers, NULL}});
        break;
    case ACTION_SORT_BY:
        sort_by(app, event.argument, layers);
        break;
    case ACTION_INVERT:
        tree->inverted = !tree->inverted;
        rebuild_from_top(layers);
        break;
    case ACTION_SEARCH:
        start_search(app, layers);
        break;
    case ACTION_NEXT_MATCH:
    case ACTION_PREVIOUS_MATCH:
        if (!layers->search)
            app_say(app, STYLE_DIM, "Press / to search first");
        else if (!find(layers, event.action == ACTION_NEXT_MATCH ? 1 : -1))
            app_say(app, STYLE_WARNING, "No name holds '%s'", layers->search);
        break;
    case ACTION_FILTER:
        dialog_live_prompt(app, "Filter", tree->filter ? tree->filter : "", filter_changed, layers);
        break;
    case ACTION_CANCEL:
        if (tree->filter)
            filter_changed(app, NULL, layers);
        break;
    default:
        if (current_row(layers))
            handle_row(app, layers, current_row(layers), event);
    }
}

const Screen screen_layers = {"Layers", IN_LAYERS, create, destroy, draw, handle};
