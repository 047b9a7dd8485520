#include "tui/screens/layer_table.h"

#include <math.h>
#include <string.h>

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
    const TensorState *costs = tree->workspace->costs;
    for (guint i = 0; i < tree->tops->len; i++) {
        const TreeRow *top = &g_array_index(tree->tops, TreeRow, i);
        uint64_t bytes = 0;
        for (uint32_t member = 0; member < top->count; member++) {
            bytes += costs[top->tensors[member]].bytes;
            scale.max_error = MAX(scale.max_error, costs[top->tensors[member]].error.nmse);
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
    draw_target((Rect){pen->x, pen->y, width, 1}, ACTION_SORT_BY, order);
    (right ? pen_right : pen_left)(pen, sorted ? STYLE_KEY : STYLE_STRONG, width, text);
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
        draw_heading(tree, &pen, BY_KLD, scale->bar < 6 ? "Pred. KLD" : "Predicted KLD",
                     KLD_WIDTH + 1 + scale->bar, false);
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

void layer_table_draw(App *app, const LayerTree *tree, List *list, Rect area)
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
