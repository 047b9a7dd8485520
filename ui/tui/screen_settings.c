/* Screen 4: every option of the table, with its value, its origin and its help. */
#include "tui/actions.h"
#include "tui/list.h"

enum {
    NAME_WIDTH = 14,
    LEAST_ORIGIN_WIDTH = 14,
    MOST_ORIGIN_WIDTH = 30,
    MOST_VALUE_WIDTH = 60,
    HELP_WIDTH = 52,
    HELP_HEIGHT = 4,
    GAPS = 6,
    ROOM_FOR_HELP = 130
};

/* An option's value, one item of its list, or its default where the plan has none. */
typedef struct {
    OptionId option;
    size_t index;
} Line;

typedef struct {
    int value, origin, help; /* the last is 0 where there is no room for it */
} Widths;

static Widths widths_for(int width)
{
    Widths widths = {.help = width >= ROOM_FOR_HELP ? HELP_WIDTH : 0};
    int room = width - NAME_WIDTH - widths.help - GAPS;
    widths.origin = CLAMP(room / 3, LEAST_ORIGIN_WIDTH, MOST_ORIGIN_WIDTH);
    widths.value = MIN(room - widths.origin, MOST_VALUE_WIDTH);
    return widths;
}

static GArray *list_lines(const Plan *plan, List *list)
{
    GArray *lines = g_array_new(FALSE, FALSE, sizeof(Line));
    for (Line line = {0}; line.option < OPTION_COUNT; line.option++)
        for (line.index = 0; line.index < MAX(plan_count(plan, line.option), 1); line.index++)
            g_array_append_val(lines, line);
    list->count = (int)lines->len;
    list->cursor = MIN(list->cursor, list->count - 1);
    return lines;
}

static const Value *value_of(const Plan *plan, Line line)
{
    return line.index < plan_count(plan, line.option) ? plan_value(plan, line.option, line.index)
                                                      : NULL;
}

static void *create(App *app G_GNUC_UNUSED)
{
    return g_new0(List, 1);
}

static void draw_line(const Layout *layout, Line line, Widths widths, Pen pen)
{
    const Value *value = value_of(layout->plan, line);
    const char *ignored = layout_ignores(layout, line.option);
    g_autofree char *fallback = value ? NULL : layout_default(layout, line.option);
    pen_left(&pen, ignored ? STYLE_DIM : STYLE_PLAIN, NAME_WIDTH,
             line.index == 0 ? options[line.option].name : "");
    (options[line.option].kind == OPTION_KIND_PATH ? pen_tail : pen_left)(
        &pen,
        ignored ? STYLE_DIM
        : value ? STYLE_KEY
                : STYLE_PLAIN,
        widths.value, value ? value->text : fallback);
    pen.x++;
    pen_tail(&pen, STYLE_DIM, widths.origin,
             ignored && !value ? "does not apply"
             : value           ? value->origin
                               : "default");
    if (widths.help && line.index == 0)
        pen_text(&pen, ignored ? STYLE_DIM : STYLE_PLAIN, options[line.option].help);
}

static void draw_help(App *app, Line line, Rect area)
{
    const Layout *layout = app->workspace->layout;
    const Option *option = &options[line.option];
    const Value *value = value_of(layout->plan, line);
    const char *ignored = layout_ignores(layout, line.option);
    g_autofree char *allowed = option_allowed(line.option);
    g_autofree char *title = g_strdup_printf("--%s: %s", option->name, option->help);
    draw_rule(rect_take_top(&area, 1), title);
    area = rect_padded(area);
    Pen pen = pen_at(rect_take_left(&area, 8), 0);
    pen_text(&pen, STYLE_DIM, "Allowed");
    draw_paragraph(area, STYLE_PLAIN, allowed);

    if (ignored)
        app_hint(app, "It does not apply: %s", ignored);
    else if (line.option == OPTION_FAMILY && layout->catalog->export->family_evidence)
        app_hint(app, "%s: %s", layout->catalog->export->family,
                 layout->catalog->export->family_evidence);
    else if (!value)
        app_hint(app, "The plan does not state it, so this is the default");
    else
        app_hint(app, "The value comes from %s%s", value_is_from_file(value) ? "" : "the ",
                 value->origin);
}

static void draw(App *app, void *state, Rect area)
{
    List *list = state;
    const Layout *layout = app->workspace->layout;
    g_autoptr(GArray) lines = list_lines(layout->plan, list);
    Widths widths = widths_for(area.width);
    Pen pen = pen_at(rect_padded(rect_take_top(&area, 1)), 0);
    pen_left(&pen, STYLE_STRONG, NAME_WIDTH, "Option");
    pen_left(&pen, STYLE_STRONG, widths.value + 1, "Value");
    pen_left(&pen, STYLE_STRONG, widths.origin, "From");
    pen_text(&pen, STYLE_STRONG, widths.help ? "Meaning" : "");

    Rect rows = rect_take_top(&area, MIN(list->count + 1, area.height - HELP_HEIGHT));
    for (int end = list_show(list, rows), row = list->top; row < end; row++)
        draw_line(layout, g_array_index(lines, Line, row), widths, list_pen(list, rows, row));
    draw_help(app, g_array_index(lines, Line, list->cursor), area);
}

static void reset(App *app, Line line)
{
    const Plan *current = workspace_plan(app->workspace);
    const Value *value = value_of(current, line);
    const char *name = options[line.option].name;
    if (!value || line.option == OPTION_MODEL) {
        app_say(app, STYLE_DIM, value ? "A plan needs a model" : "It has its default already");
        return;
    }
    g_autoptr(Plan) plan = plan_copy(current);
    plan_replace(plan, line.option, line.index, NULL, NULL);
    if (option_repeats(line.option))
        app_change(app, plan, "Removed %s from %s", value->text, name);
    else
        app_change(app, plan, "Reset %s to its default", name);
}

static void handle(App *app, void *state, Event event)
{
    List *list = state;
    const Plan *plan = workspace_plan(app->workspace);
    g_autoptr(GArray) lines = list_lines(plan, list);
    if (list_move(list, &event))
        return;
    Line line = g_array_index(lines, Line, list->cursor);
    if (event.action == ACTION_ACCEPT)
        actions_edit_option(app, line.option, line.index);
    else if (event.action == ACTION_DELETE)
        reset(app, line);
    else if (event.action == ACTION_ADD && option_repeats(line.option))
        actions_edit_option(app, line.option, plan_count(plan, line.option));
    else if (event.action == ACTION_ADD)
        app_say(app, STYLE_DIM, "%s has one value; Enter changes it", options[line.option].name);
}

const Screen screen_settings = {"Settings", IN_SETTINGS, create, g_free, draw, handle};
