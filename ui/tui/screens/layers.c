/* Screen 1: the tree of layers as a table with bars, and the keys that work on it. */
#include "tui/actions/selection.h"
#include "tui/screens/detail.h"
#include "tui/screens/layer_tree.h"
#include "tui/widgets/dialogs.h"
#include "tui/widgets/list.h"
#include "tui/widgets/loss_text.h"

#include <math.h>
#include <string.h>

enum { RESORT_INTERVAL_US = 500000, SORT_MENU_WIDTH = 22 };

enum { SHAPE_WIDTH = 11, TYPE_WIDTH = 6, BYTES_WIDTH = 8, ERROR_WIDTH = 6, REASON_WIDTH = 11 };
enum {
    MARK_WIDTH = 1,
    SCROLL_BAR_WIDTH = 1,
    ROOM_FOR_SHAPE = 96,
    ROOM_FOR_LONG_REASON = 120,
    ROOM_FOR_ERROR_AND_KLD = 76,
    KLD_WIDTH = 8,
    LONG_REASON_WIDTH = 19,
    AMPLE_NAME_WIDTH = 28,
    MIN_BAR = 4,
    AMPLE_BAR = 60
};
/* A folded group of thousands would keep the rows below it waiting. */
enum { MAX_REQUESTS_PER_ROW = 16 };

typedef struct {
    int name, shape, type, bar, reason; /* widths; the shape's is 0 where there is no room for it */
    int size_bar, error;                /* likewise */
    uint64_t max_bytes;
    double max_error, max_kld;
} TableScale;

/* Enough to tell the format's types apart, and for their whole names where there is room. */
static int type_width(const Format *format, int width)
{
    int longest = TYPE_WIDTH;
    for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++)
        if (type_can_plan(type_get(id)) && format_holds(format, type_get(id)))
            longest = MAX(longest, (int)strlen(type_get(id)->name));
    return width >= ROOM_FOR_SHAPE ? longest : MIN(longest, TYPE_WIDTH + 1);
}

static TableScale scale_for(const LayerTree *tree, int width)
{
    bool predicts = tree->workspace->sensitivity;
    TableScale scale = {.type = type_width(tree->workspace->layout->target.format, width)};
    scale.shape = width >= ROOM_FOR_SHAPE ? SHAPE_WIDTH : 0;
    scale.reason = width >= ROOM_FOR_LONG_REASON ? LONG_REASON_WIDTH : REASON_WIDTH;
    scale.error = predicts && width < ROOM_FOR_ERROR_AND_KLD ? 0 : ERROR_WIDTH;
    int bars = predicts && !scale.shape ? 1 : 2;

    /* The name and the bars share what the other columns leave. Each has a space after it. */
    const int columns[] = {
        scale.shape, scale.type, BYTES_WIDTH, scale.error, predicts ? KLD_WIDTH : 0, scale.reason};
    int room = width - MARK_WIDTH - SCROLL_BAR_WIDTH - (1 + bars);
    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
        room -= columns[i] ? columns[i] + 1 : 0;
    int name = tree->grouping == GROUP_NOT ? AMPLE_NAME_WIDTH * 4 / 3 : AMPLE_NAME_WIDTH;
    scale.bar = CLAMP((room - MAX(name, room / 3)) / bars, MIN_BAR, AMPLE_BAR);
    scale.size_bar = bars == 2 ? scale.bar : 0;
    scale.name = MIN(room - bars * scale.bar, 2 * AMPLE_NAME_WIDTH);

    /* Over all the rows rather than those in view, so that bars keep their length in scrolling. */
    const TensorState *states = tree->workspace->tensors;
    for (guint i = 0; i < tree->tops->len; i++) {
        const TreeRow *top = &g_array_index(tree->tops, TreeRow, i);
        uint64_t bytes = 0;
        for (uint32_t member = 0; member < top->count; member++) {
            bytes += states[top->tensors[member]].bytes;
            scale.max_error = MAX(scale.max_error, states[top->tensors[member]].error.nmse);
        }
        scale.max_bytes = MAX(scale.max_bytes, bytes);
        if (predicts)
            scale.max_kld =
                fmax(scale.max_kld, workspace_total(tree->workspace, top->tensors, top->count).kld);
    }
    scale.max_error = estimate_percent((NmseEstimate){(float)scale.max_error, CERTAINTY_EXACT});
    return scale;
}

static void draw_heading(const LayerTree *tree, Pen *pen, SortOrder order, const char *title,
                         int width, bool right)
{
    /* Numbers are sorted from the largest, and text from A. */
    bool falling = (order == BY_NAME || order == BY_REASON) == tree->inverted;
    bool sorted = tree->order == order;
    const char *arrow = falling ? "▼" : "▲";
    g_autofree char *text = g_strconcat(title, sorted ? arrow : "", NULL);
    Style style = sorted ? STYLE_KEY : STYLE_STRONG;
    draw_target((Rect){pen->x, pen->y, width, 1}, ACTION_SORT_BY, order);
    (right ? pen_right : pen_left)(pen, style, width, text);
}

static void draw_headings(const LayerTree *tree, const TableScale *scale, Pen pen)
{
    g_autofree char *name = tree->filter
                                ? g_strdup_printf("Filter '%s': %zu", tree->filter, tree->shown)
                                : g_strdup("Name");
    pen.x += MARK_WIDTH;
    if (tree->filter)
        pen_left(&pen, STYLE_MARKED, scale->name, name);
    else
        draw_heading(tree, &pen, BY_NAME, name, scale->name, false);
    if (scale->shape)
        draw_heading(tree, &pen, BY_SHAPE, "Shape", scale->shape, true);
    draw_heading(tree, &pen, BY_TYPE, "Type", scale->type, false);
    draw_heading(tree, &pen, BY_SIZE, "Size", BYTES_WIDTH, true);
    pen.x += scale->size_bar ? scale->size_bar + 1 : 0;
    if (tree->workspace->sensitivity) {
        if (scale->error)
            draw_heading(tree, &pen, BY_ERROR, tree->workspace->weighted ? "Wtd." : "Error",
                         ERROR_WIDTH, true);
        ShortText heading = text_short("%s %s", scale->bar < 6 ? "Pred." : "Predicted",
                                       loss_label(tree->workspace));
        draw_heading(tree, &pen, BY_KLD, heading.text, KLD_WIDTH + 1 + scale->bar, false);
    } else if (tree->workspace->weighted) {
        draw_heading(tree, &pen, BY_ERROR, "Weighted", ERROR_WIDTH + 1 + scale->bar, false);
    } else {
        draw_heading(tree, &pen, BY_ERROR, "Error", ERROR_WIDTH, true);
        pen.x += scale->bar + 1;
    }
    draw_heading(tree, &pen, BY_REASON, "Why", REASON_WIDTH, false);
}

static void draw_name(const LayerTree *tree, const TreeRow *row, const GroupTotals *total,
                      int width, Pen *pen)
{
    int indent = row->group != NO_GROUP && !row->is_group ? 2 : 0;
    const char *glyph = total->excluded ? "○" : "●";
    if (row->is_group)
        glyph = tree->unfolded[row->group] ? "▾" : "▸";
    else if (total->editable == 0)
        glyph = "∙";
    Style style = row->is_group ? STYLE_STRONG : STYLE_PLAIN;
    if (total->marked)
        style = STYLE_MARKED;
    else if (total->editable == 0)
        style = STYLE_DIM;
    g_autofree char *label = tree_label(tree, row);
    pen_repeat(pen, STYLE_MARKED, total->marked ? "►" : " ", MARK_WIDTH);
    pen->x += indent;
    pen_left(pen, total->editable == total->excluded ? STYLE_DIM : STYLE_ACCENT, 1, glyph);
    pen_tail(pen, style, width - indent - 2, label);
}

static ShortText shape_of(const Workspace *workspace, const TreeRow *row, const GroupTotals *total)
{
    if (row->is_group)
        return text_count(total->weights);
    return shape_glyphs(&workspace->catalog->tensors[row->tensors[0]].view->shape);
}

static void draw_row(const LayerTree *tree, const TreeRow *row, const TableScale *scale, Pen pen)
{
    GroupTotals total = workspace_total(tree->workspace, row->tensors, row->count);
    Style style = total.editable ? STYLE_PLAIN : STYLE_DIM;
    draw_name(tree, row, &total, scale->name, &pen);
    if (scale->shape)
        pen_right(&pen, STYLE_DIM, scale->shape, shape_of(tree->workspace, row, &total).text);
    pen_left(&pen, style, scale->type, total.type ? total.type->name : "mixed");
    pen.x--;
    pen_text(&pen, STYLE_MARKED, total.unlike_pinned ? "◇" : " ");
    pen_right(&pen, style, BYTES_WIDTH, text_bytes(total.bytes).text);
    if (scale->size_bar)
        pen_bar(&pen, STYLE_ACCENT, scale->size_bar,
                total.editable ? (double)total.bytes / (double)scale->max_bytes : 0);
    if (scale->error)
        pen_right(&pen, estimate_style(total.error), ERROR_WIDTH, estimate_text(total.error).text);
    bool predicts = tree->workspace->sensitivity;
    if (predicts)
        pen_right(&pen, total.kld > 0 ? STYLE_PLAIN : STYLE_DIM, KLD_WIDTH,
                  prediction_column_text(total.kld).text);
    pen_bar(&pen, STYLE_WARNING, scale->bar,
            predicts ? total.kld / scale->max_kld
                     : estimate_percent(total.error) / scale->max_error);

    ShortText reason = workspace_reason(tree->workspace, row->tensors, &total);
    if (!row->is_group && total.substituted && scale->reason == LONG_REASON_WIDTH)
        reason = text_short("%s for %s", reason.text,
                            tree->workspace->layout->choices[row->tensors[0]].wanted->name);
    bool chosen = total.excluded || total.by_rule || total.by_ratio;
    pen_left(&pen, chosen ? STYLE_ACCENT : STYLE_DIM, scale->reason, reason.text);
}

/* Also requests the errors of the rows in view. */
static void draw_table(App *app, const LayerTree *tree, List *list, Rect area)
{
    TableScale scale = scale_for(tree, area.width);
    draw_headings(tree, &scale, pen_at(rect_take_top(&area, 1), 0));
    for (int end = list_show(list, area), index = list->top; index < end; index++) {
        const TreeRow *row = tree_row(tree, index);
        Pen pen = list_pen(list, area, index);
        pen.x -= MARK_WIDTH;
        draw_row(tree, row, &scale, pen);
        uint32_t requests = MIN(row->count, MAX_REQUESTS_PER_ROW);
        for (uint32_t i = 0; i < requests; i++) {
            uint32_t tensor = row->tensors[(uint64_t)i * row->count / requests];
            app_request(app, PRIORITY_IN_VIEW, tensor, app->workspace->now->slots[tensor]);
            app_request(app, PRIORITY_IN_VIEW_EXACT, tensor, app->workspace->now->slots[tensor]);
        }
    }
}

typedef struct {
    LayerTree tree;
    List list;
    unsigned plan_version, errors_version; /* that the rows were built for */
    gint64 built;
    bool follows; /* the cursor stays with its tensor when rows move, once it has been placed */

    char *search;
    /* To go back to, as the search is retyped or cancelled. */
    bool *unfolded_before;
    int cursor_before;
} LayersScreen;

static const char *const order_names[ORDER_COUNT] = {
    "the model's order", "name", "shape", "type", "size", "error", "reason", NULL};

static ShortText order_name(const Workspace *workspace, int order)
{
    return order == BY_KLD ? text_short("predicted %s", loss_label(workspace))
                           : text_short("%s", order_names[order]);
}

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
    layers->errors_version = tree->workspace->errors_version;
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
                      layers->errors_version != app->workspace->errors_version;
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
    draw_table(app, &layers->tree, &layers->list, area);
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
    app_say(app, STYLE_PLAIN, "Sorted by %s", order_name(app->workspace, order).text);
}

static void draw_order(App *app, Pen *pen, int order, void *state)
{
    pen_left(pen, STYLE_ACCENT, 1,
             ((LayersScreen *)state)->tree.order == (SortOrder)order ? "◆" : "");
    pen_text(pen, STYLE_PLAIN, order_name(app->workspace, order).text);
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
