#include "tui/actions/actions.h"

#include "session/budget_slider.h"
#include "session/source_list.h"
#include "tui/widgets/dialogs.h"

#include <math.h>
#include <unistd.h>

enum { RATIO_STEP_PERCENT = 5 };

static void set_ratio(App *app, int percent)
{
    const Plan *current = workspace_plan(app->workspace);
    percent = CLAMP(percent, 0, 100);
    if (percent / 100.0 == plan_mix_ratio(current)) {
        app_say(app, STYLE_DIM, "The mixed ratio is at %d%% already", percent);
        return;
    }
    /* A budget would leave the ratio nothing to decide. */
    g_autoptr(Plan) plan = plan_with_budget(current, OPTION_COUNT, NULL);
    plan_unset(plan, OPTION_MIX_RATIO);
    if (percent / 100.0 != plan_mix_ratio(plan))
        plan_put(plan, OPTION_MIX_RATIO, option_ratio_text(percent / 100.0).text, ORIGIN_PLANNER);
    app_change(app, plan, "Moved the mixed ratio to %d%%%s", percent,
               plan_budget(current) == OPTION_COUNT ? "" : ", and turned the budget off");
}

/* To the next multiple of the step, from wherever a flag put it. */
static void step_ratio(App *app, int step, bool up)
{
    double steps = plan_mix_ratio(workspace_plan(app->workspace)) * 100 / step;
    set_ratio(app, step * (int)(up ? floor(steps + 1e-6) + 1 : ceil(steps - 1e-6) - 1));
}

static void undo_or_redo(App *app, bool back)
{
    g_autoptr(GError) error = NULL;
    const char *step = (back ? workspace_undo : workspace_redo)(app->workspace, &error);
    if (step)
        app_say(app, STYLE_PLAIN, "%s: %s", back ? "Undone" : "Redone", step);
    else
        app_say(app, STYLE_WARNING, "%s", error->message);
}

static const char *const glossary[][2] = {
    {"error", "How far the quantized weights lie from the originals, as a share of their "
              "magnitude. It is not a measure of the model's answers."},
    {"KLD", "KL divergence: how far the predictions move, on a sample of text. 0 is no change, "
            "and a good 4-bit model has a few hundredths. A stale one is an earlier plan's"},
    {"≈", "A KL divergence predicted from each matrix's sensitivity, which S measures. It is for "
          "rounding with an importance matrix, until K measures a plan of the same method"},
    {"~", "An estimate from sampled rows, until the exact value is in"},
    {"bpw", "Bits per weight, over the whole file"},
    {"Mixed ratio",
     "The share of matrices raised to a higher type, the most sensitive roles first"},
    {"Budget", "A size that chooses the types in place of the preset and the ratio. A provisional "
               "mix will change once the measuring is done"},
    {"last, pin", "What the last change did to size and error, and how the plan differs from the "
                  "pinned one"},
    {"fallback", "The rows do not fit the blocks of the type asked for, so a larger one stands in"},
    {"● ○ ∙", "Follows the plan; excluded; never quantized"},
};

static void add_entry(Page *page, const char *lead, const char *text)
{
    enum { LEAD_WIDTH = 15 };
    page_add_led(page, text_short(" %s%*s", lead, LEAD_WIDTH - draw_width(lead), "").text,
                 STYLE_PLAIN, text);
}

/* `context` is a screen's, or IN_SCREENS for the keys that all of them share. */
static void add_keys(Page *page, const char *title, unsigned context)
{
    bool titled = false;
    for (const Binding *binding = bindings; binding->action; binding++) {
        bool shared = (binding->contexts & IN_SCREENS) == IN_SCREENS;
        if (!binding->help || !(binding->contexts & context) || shared != (context == IN_SCREENS))
            continue;
        if (!titled)
            page_add(page, STYLE_STRONG, "%s", title);
        titled = true;
        add_entry(page, keys_label(binding, true).text, binding->help);
    }
    if (titled)
        page_add(page, STYLE_PLAIN, "%s", "");
}

/* Drawn from the table of keys. */
static void show_help(App *app)
{
    Page *page = page_new();
    add_keys(page, screens[app->screen]->title, screens[app->screen]->context);
    add_keys(page, "Everywhere", IN_SCREENS);

    page_add(page, STYLE_STRONG, "Reading the numbers");
    for (size_t i = 0; i < G_N_ELEMENTS(glossary); i++)
        add_entry(page, glossary[i][0], glossary[i][1]);
    page_add(page, STYLE_PLAIN, "%s", "");

    for (int i = 0; i < SCREEN_COUNT; i++)
        if (i != app->screen)
            add_keys(page, screens[i]->title, screens[i]->context);
    page_add(
        page, STYLE_DIM,
        "Rows, tabs, headings, the sliders and the key bar take clicks; hold Shift to select text. "
        "Ctrl-Z suspends. The manual is 'man quantplan'.");
    dialog_page(app, "Help", page);
}

static void show_warnings(App *app)
{
    g_autoptr(GPtrArray) warnings = app_warnings(app);
    if (warnings->len == 0) {
        app_say(app, STYLE_DIM, "There are no warnings");
        return;
    }
    Page *page = page_new();
    for (guint i = 0; i < warnings->len; i++)
        page_add_led(page, "! ", STYLE_PLAIN, warning_at(warnings, i)->text);
    dialog_page(app, "Warnings", page);
}

typedef struct {
    void (*leave)(App *app);
} LeaveRequest;

static void answer_leaving(App *app, Action answer, void *data)
{
    const LeaveRequest *leaving = data;
    if (answer == ACTION_WRITE)
        actions_write(app, leaving->leave);
    else if (answer == ACTION_ACCEPT)
        leaving->leave(app);
}

static void leave_plan(App *app, const char *question, void (*leave)(App *app))
{
    if (!workspace_is_modified(app->workspace)) {
        leave(app);
        return;
    }
    dialog_question(app, IN_UNSAVED, "The plan has unsaved changes", question, answer_leaving,
                    (Closure){g_memdup2(&(LeaveRequest){leave}, sizeof(LeaveRequest)), g_free});
}

static void quit(App *app)
{
    app->quitting = true;
}

static void pick_another(App *app)
{
    actions_pick_source(app, NULL);
}

static void toggle_pause(App *app)
{
    Workspace *workspace = app->workspace;
    workspace->paused = !workspace->paused;
    preview_pause(workspace->preview, workspace->paused);
    app_say(app, STYLE_PLAIN,
            workspace->paused ? "Measuring is paused; z resumes it" : "Measuring resumed");
}

static void toggle_pin(App *app)
{
    workspace_toggle_pin(app->workspace);
    app_say(app, STYLE_PLAIN,
            app->workspace->pinned
                ? "Pinned; the header shows the difference from it, and ◇ the rows that differ"
                : "Unpinned the plan");
}

/* The actions that take no argument. */
static void (*const plain_actions[])(App *app) = {
    [ACTION_SENSITIVITY] = actions_sensitivity,
    [ACTION_UPGRADES] = actions_upgrades,
    [ACTION_PIN] = toggle_pin,
    [ACTION_RUN] = actions_run,
    [ACTION_MEASURE_KLD] = actions_measure_kld,
    [ACTION_WEIGHT_ERRORS] = actions_weight_errors,
    [ACTION_PAUSE] = toggle_pause,
    [ACTION_WARNINGS] = show_warnings,
    [ACTION_HELP] = show_help,
};

bool actions_handle(App *app, Event event)
{
    switch (event.action) {
    case ACTION_SCREEN:
        app->screen = event.argument;
        break;
    case ACTION_NEXT_SCREEN:
    case ACTION_PREVIOUS_SCREEN:
        app->screen = (app->screen + (event.action == ACTION_NEXT_SCREEN ? 1 : SCREEN_COUNT - 1)) %
                      SCREEN_COUNT;
        break;
    case ACTION_RAISE_RATIO:
    case ACTION_LOWER_RATIO:
        step_ratio(app, RATIO_STEP_PERCENT, event.action == ACTION_RAISE_RATIO);
        break;
    case ACTION_FINE_RATIO:
        step_ratio(app, 1, event.argument);
        break;
    case ACTION_SET_RATIO:
        set_ratio(app, event.argument);
        break;
    case ACTION_BUDGET:
    case ACTION_SET_BUDGET:
    case ACTION_STEP_BUDGET:
    case ACTION_FINE_BUDGET:
    case ACTION_DROP_BUDGET:
        actions_budget(app, event);
        break;
    case ACTION_PRESET:
        actions_edit_option(app, OPTION_TYPE, 0);
        break;
    case ACTION_UNDO:
    case ACTION_REDO:
        undo_or_redo(app, event.action == ACTION_UNDO);
        break;
    case ACTION_WRITE:
        if (screens[app->screen] == &screen_manifest && app->dialect)
            actions_export(app);
        else
            actions_write(app, NULL);
        break;
    case ACTION_OPEN:
        leave_plan(app, "Open something else, and lose them?", pick_another);
        break;
    case ACTION_UNMARK:
        workspace_clear_marks(app->workspace);
        break;
    case ACTION_QUIT:
        leave_plan(app, "Quit, and lose them?", quit);
        break;
    default:
        if (event.action >= G_N_ELEMENTS(plain_actions) || !plain_actions[event.action])
            return false;
        plain_actions[event.action](app);
    }
    return true;
}

static void answer_recovery(App *app, Action answer, void *path)
{
    if (answer == ACTION_DELETE)
        unlink(path);
    if (answer != ACTION_ACCEPT)
        return;
    Workspace *workspace = app->workspace;
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = autosave_read(path, workspace_plan(workspace), &error);
    if (plan && !app_change(app, plan, "Restored the unsaved plan"))
        return;
    workspace->restored = true;
    if (plan && autosave_write(&app->autosave, workspace, &error))
        unlink(path);
    else
        app_fail(app, error);
}

bool actions_open(App *app, const Plan *plan, const char *manifest, const GPtrArray *warnings,
                  GError **error)
{
    if (!workspace_open(app->workspace, plan, manifest, error))
        return false;
    g_ptr_array_set_size(app->source_warnings, 0);
    warnings_copy(app->source_warnings, warnings);
    if (manifest)
        recent_note(manifest);
    g_autoptr(GPtrArray) all = app_warnings(app);
    const Export *export = app->workspace->catalog->export;
    size_t substitutions = app->workspace->layout->substitutions;
    if (all->len > 0)
        app_say(app, STYLE_WARNING, "%s", warning_at(all, 0)->text);
    else if (export->family_evidence)
        app_say(app, STYLE_PLAIN, "Family %s. %s", export->family, export->family_evidence);
    else if (substitutions > 0)
        app_say(app, STYLE_WARNING,
                "Rows that do not fit the preset's type make %zu tensor%s fall back", substitutions,
                text_plural(substitutions));

    g_autofree char *autosave = autosave_find_orphan(plan);
    if (autosave)
        dialog_question(
            app, IN_RECOVERY, "An unsaved plan was recovered",
            "The planner was cut off while this model had unsaved changes. Restore them?",
            answer_recovery, (Closure){g_steal_pointer(&autosave), g_free});
    return true;
}
