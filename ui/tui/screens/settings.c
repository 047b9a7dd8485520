/* Screen 4: every option of the table, with its value, its origin and its help. */
#include "tui/actions/actions.h"
#include "tui/widgets/list.h"

enum {
    NAME_WIDTH = 16,
    MIN_ORIGIN_WIDTH = 14,
    MAX_ORIGIN_WIDTH = 30,
    MAX_VALUE_WIDTH = 60,
    HELP_WIDTH = 52,
    HELP_HEIGHT = 4,
    GAPS = 6,
    ROOM_FOR_HELP = 130
};

/* An option's value, one item of its list, or its default where the plan has none. */
typedef struct {
    OptionId option;
    size_t index;
} SettingRow;

typedef struct {
    int value, origin, help; /* the last is 0 where there is no room for it */
} SettingsWidths;

static SettingsWidths widths_for(int width)
{
    SettingsWidths widths = {.help = width >= ROOM_FOR_HELP ? HELP_WIDTH : 0};
    int room = width - NAME_WIDTH - widths.help - GAPS;
    widths.origin = CLAMP(room / 3, MIN_ORIGIN_WIDTH, MAX_ORIGIN_WIDTH);
    widths.value = MIN(room - widths.origin, MAX_VALUE_WIDTH);
    return widths;
}

typedef struct {
    List list;
    GArray *lines;
    unsigned plan_version;
} SettingsScreen;

static SettingRow line_at(const SettingsScreen *self, int row)
{
    return g_array_index(self->lines, SettingRow, row);
}

/* Unstated options that do not apply go last. The cursor stays with its option. */
static void follow_plan(SettingsScreen *self, const Workspace *workspace)
{
    const Layout *layout = workspace->layout;
    if (self->plan_version == workspace->plan_version)
        return;
    self->plan_version = workspace->plan_version;
    SettingRow selected = self->lines->len > 0 ? line_at(self, self->list.cursor) : (SettingRow){0};
    g_array_set_size(self->lines, 0);
    guint applying = 0;
    for (SettingRow line = {0}; line.option < OPTION_COUNT; line.option++) {
        size_t stated = plan_count(layout->plan, line.option);
        bool goes_last = stated == 0 && layout_ignores(layout, line.option);
        for (line.index = 0; line.index < MAX(stated, 1); line.index++)
            g_array_insert_vals(self->lines, goes_last ? self->lines->len : applying++, &line, 1);
    }
    self->list.count = (int)self->lines->len;
    for (int row = 0; row < self->list.count; row++)
        if (line_at(self, row).option == selected.option &&
            line_at(self, row).index <= selected.index)
            self->list.cursor = row;
}

static const PlanValue *value_of(const Plan *plan, SettingRow line)
{
    return line.index < plan_count(plan, line.option) ? plan_value(plan, line.option, line.index)
                                                      : NULL;
}

static void *create(App *app G_GNUC_UNUSED)
{
    SettingsScreen *self = g_new0(SettingsScreen, 1);
    self->lines = g_array_new(FALSE, FALSE, sizeof(SettingRow));
    return self;
}

static void destroy(void *state)
{
    g_array_unref(((SettingsScreen *)state)->lines);
    g_free(state);
}

static void draw_line(const Layout *layout, SettingRow line, SettingsWidths widths, Pen pen)
{
    const PlanValue *value = value_of(layout->plan, line);
    const char *ignored = layout_ignores(layout, line.option);
    g_autofree char *fallback = value ? NULL : layout_default(layout, line.option);
    const Option *option = &options[line.option];
    const char *origin = ignored ? "does not apply" : "default";
    Style style = ignored ? STYLE_DIM : STYLE_PLAIN;
    Style value_style = value && !ignored ? STYLE_KEY : style;
    const char *text = value ? value->text : fallback;
    pen_left(&pen, style, NAME_WIDTH, line.index == 0 ? option->name : "");
    (option->kind == OPTION_KIND_PATH ? pen_tail : pen_left)(&pen, value_style, widths.value, text);
    pen.x++;
    pen_tail(&pen, STYLE_DIM, widths.origin, value ? value->origin : origin);
    if (widths.help && line.index == 0)
        pen_text(&pen, style, option->help);
}

static void draw_help(App *app, SettingRow line, Rect area)
{
    const Layout *layout = app->workspace->layout;
    const Option *option = &options[line.option];
    const PlanValue *value = value_of(layout->plan, line);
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
    SettingsScreen *self = state;
    List *list = &self->list;
    const Layout *layout = app->workspace->layout;
    follow_plan(self, app->workspace);
    SettingsWidths widths = widths_for(area.width);
    Pen pen = pen_at(rect_padded(rect_take_top(&area, 1)), 0);
    pen_left(&pen, STYLE_STRONG, NAME_WIDTH, "Option");
    pen_left(&pen, STYLE_STRONG, widths.value + 1, "Value");
    pen_left(&pen, STYLE_STRONG, widths.origin, "From");
    pen_text(&pen, STYLE_STRONG, widths.help ? "Meaning" : "");

    Rect rows = rect_take_top(&area, MIN(list->count + 1, area.height - HELP_HEIGHT));
    for (int end = list_show(list, rows), row = list->top; row < end; row++)
        draw_line(layout, line_at(self, row), widths, list_pen(list, rows, row));
    draw_help(app, line_at(self, list->cursor), area);
}

static void reset(App *app, SettingRow line)
{
    const Plan *current = workspace_plan(app->workspace);
    const PlanValue *value = value_of(current, line);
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
    SettingsScreen *self = state;
    List *list = &self->list;
    const Plan *plan = workspace_plan(app->workspace);
    follow_plan(self, app->workspace);
    if (list_move(list, &event))
        return;
    SettingRow line = line_at(self, list->cursor);
    if (event.action == ACTION_ACCEPT)
        actions_edit_option(app, line.option, line.index);
    else if (event.action == ACTION_DELETE)
        reset(app, line);
    else if (event.action == ACTION_ADD && option_repeats(line.option))
        actions_edit_option(app, line.option, plan_count(plan, line.option));
    else if (event.action == ACTION_ADD)
        app_say(app, STYLE_DIM, "%s has one value; Enter changes it", options[line.option].name);
}

const Screen screen_settings = {"Settings", IN_SETTINGS, create, destroy, draw, handle};
