/* Editing one option's value: from a menu where it has choices, and in a prompt otherwise. */
#include "tui/actions/actions.h"
#include "tui/widgets/dialogs.h"

typedef struct {
    OptionId option;
    size_t index;
    char *current; /* or NULL for a new item of a list */
} OptionEdit;

static void edit_free(void *edit)
{
    g_free(((OptionEdit *)edit)->current);
    g_free(edit);
}

static void accept_text(App *app, const char *text, void *data)
{
    const OptionEdit *edit = data;
    OptionId option = edit->option;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(GError) error = NULL;
    g_autofree char *value = option_normalize(option, text, warnings, &error);
    if (!value) {
        app_fail(app, error);
        return;
    }
    const Workspace *workspace = app->workspace;
    bool is_budget = option >= OPTION_SIZE && option <= OPTION_FIT;
    /* Where presets are mixes of types, a budget would leave the preset nothing to decide. */
    bool ends_budget = option == OPTION_TYPE && workspace->layout->budget &&
                       workspace->layout->target.format->mixes_types;
    OptionId budget = is_budget ? option : OPTION_COUNT;
    g_autoptr(Plan) plan = is_budget || ends_budget
                               ? workspace_with_budget(workspace, budget, value)
                               : plan_copy(workspace_plan(workspace));
    plan_replace(plan, option, edit->index, value, ORIGIN_PLANNER);
    app_change(app, plan, "Set %s to %s%s", options[option].name, value,
               ends_budget ? ", and turned the budget off" : "");
}

/* A flag that cannot be read falls back with a warning. Here it can simply be typed again. */
static char *check_text(App *app, const char *text, void *data, GError **error)
{
    const OptionEdit *edit = data;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autofree char *value = option_normalize(edit->option, text, warnings, error);
    if (value && warnings->len > 0)
        status_usage(error, "It can be %s", options[edit->option].allowed);
    if (!value || options[edit->option].kind != OPTION_KIND_RULES)
        return NULL;
    g_autofree char *pattern = edit->option == OPTION_SET ? rule_pattern(value) : g_strdup(value);
    const Catalog *catalog = app->workspace->catalog;
    const Matches *matches = catalog_match(catalog, pattern);
    if (matches->count == 0)
        return g_strdup("It matches no tensor yet.");
    return g_strdup_printf("It matches %zu tensor%s, starting with %s", matches->count,
                           text_plural(matches->count),
                           catalog->tensors[matches->tensors[0]].source_name);
}

static void draw_choice(App *app G_GNUC_UNUSED, Pen *pen, int row, void *data)
{
    const OptionEdit *edit = data;
    const char *choice = options[edit->option].choices()[row];
    pen_left(pen, STYLE_ACCENT, 1, g_strcmp0(choice, edit->current) == 0 ? "◆" : "");
    if (options[edit->option].choices != preset_names) {
        pen_text(pen, STYLE_PLAIN, choice);
        return;
    }
    pen_left(pen, STYLE_PLAIN, 13, choice);
    pen_text(pen, STYLE_DIM, preset_named(choice)->suits);
}

static void accept_choice(App *app, int row, void *data)
{
    accept_text(app, options[((const OptionEdit *)data)->option].choices()[row], data);
}

static void choose(App *app, OptionEdit *edit)
{
    const char *const *choices = options[edit->option].choices();
    Menu menu = {.title = options[edit->option].help,
                 .draw_row = draw_choice,
                 .chosen = accept_choice,
                 .closure = {edit, edit_free}};
    for (; choices[menu.count]; menu.count++)
        if (g_strcmp0(choices[menu.count], edit->current) == 0)
            menu.cursor = menu.count;
    dialog_menu(app, &menu);
}

void actions_edit_option(App *app, OptionId id, size_t index)
{
    const Option *option = &options[id];
    const Layout *layout = app->workspace->layout;
    OptionEdit *edit = g_new(OptionEdit, 1);
    *edit = (OptionEdit){id, index, NULL};
    bool stated = index < plan_count(layout->plan, id);
    if (stated)
        edit->current = g_strdup(plan_value(layout->plan, id, index)->text);
    else if (!option_repeats(id) && id != OPTION_CALIBRATION)
        edit->current = layout_default(layout, id);
    if (!stated && !option->choices && g_strcmp0(edit->current, "none") == 0)
        g_clear_pointer(&edit->current, g_free);

    if (option->kind == OPTION_KIND_SWITCH) {
        accept_text(app, g_strcmp0(edit->current, "true") == 0 ? "false" : "true", edit);
        edit_free(edit);
    } else if (option->choices) {
        choose(app, edit);
    } else {
        g_autofree char *note = g_strdup_printf("It can be %s.", option->allowed);
        dialog_prompt(app,
                      &(Prompt){.title = option->help,
                                .suggestion = edit->current ? edit->current : "",
                                .note = note,
                                .is_path = option->kind == OPTION_KIND_PATH || id == OPTION_LORA,
                                .check = check_text,
                                .accepted = accept_text,
                                .closure = {edit, edit_free}});
    }
}
