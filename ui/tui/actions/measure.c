/* Starts and follows the measuring of costs: what the plan needs, and what the user asks for. */
#include "session/budget_slider.h"
#include "tui/actions/actions.h"

static const char *subject_name(const CostTask *task)
{
    return task->kind == COSTS_MEASURED ? "sensitivity" : "weight errors";
}

static bool needs_download(const Workspace *workspace, const CostTask *task)
{
    return task->kind == COSTS_MEASURED && preview_is_remote(workspace->preview);
}

static bool is_about_plan(const Workspace *workspace, const CostTask *task)
{
    return costs_serve(task->subject, workspace->catalog, workspace_plan(workspace));
}

/* It starts once the surveyor is free. */
static bool ask(App *app, CostTask *task)
{
    if (needs_download(app->workspace, task)) {
        app_say(app, STYLE_WARNING,
                "Measuring sensitivity takes all the weights; r downloads them");
        return false;
    }
    if (!cost_task_is_measuring(task)) {
        cost_task_abandon(task);
        task->asked = true;
    }
    return true;
}

static bool is_busy(const CostTask *task)
{
    return task->asked || cost_task_is_measuring(task);
}

/* Under a budget that goes by weight error. */
static void use_sensitivity(App *app)
{
    g_autoptr(Plan) plan = plan_copy(workspace_plan(app->workspace));
    plan_use_sensitivity(plan, app->workspace->catalog->export->format);
    app_change(app, plan, "Made the types go by sensitivity");
}

/* Where sensitivity cannot be measured, the key serves the weight errors that a plan waits for. */
void actions_sensitivity(App *app)
{
    const Workspace *workspace = app->workspace;
    g_autofree char *why = layout_why_not_run(workspace->layout);
    CostTask *task = why ? workspace->error_task : workspace->sensitivity_task;
    g_autoptr(GError) error = NULL;
    if (is_busy(task)) {
        task->asked = false;
        task->background.progress.cancelled = true;
    } else if (why && !workspace_awaited(workspace)) {
        status_fail(&error,
                    "%s. So its sensitivity cannot be measured, and a budget goes by weight "
                    "error and a prior by role and depth.",
                    why);
        app_fail(app, error);
    } else if (!why && workspace->layout->wants_costs == COSTS_BY_ERROR) {
        use_sensitivity(app);
        if (!workspace->sensitivity)
            ask(app, task);
    } else if (workspace->sensitivity) {
        app_say(app, STYLE_PLAIN,
                "The sensitivity is known; K checks the prediction by a measurement");
    } else if (ask(app, task)) {
        app_say(app, STYLE_PLAIN, "Measuring the %s; S cancels", subject_name(task));
    }
}

const Costs *actions_need_costs(App *app)
{
    const Workspace *workspace = app->workspace;
    const Layout *layout = workspace->layout;
    const Costs *costs = workspace->sensitivity ? workspace->sensitivity
                                                : cost_task_find(workspace->error_task,
                                                                 workspace->catalog, layout->plan);
    CostTask *task = workspace_awaited(workspace);
    if (costs && !task)
        return costs;
    if (!task) {
        g_autofree char *why = layout_why_not_run(layout);
        task = why || needs_download(workspace, workspace->sensitivity_task)
                   ? workspace->error_task
                   : workspace->sensitivity_task;
    }
    if (ask(app, task))
        app_say(app, STYLE_WARNING, "That needs the %s: measuring now, so try again after",
                subject_name(task));
    return NULL;
}

static void report(App *app, const CostTask *task)
{
    const BackgroundTask *background = &task->background;
    if (status_is(background->error, STATUS_CANCELLED))
        app_say(app, STYLE_WARNING, "Stopped measuring the %s; S starts again", subject_name(task));
    else if (background->error)
        app_fail(app, background->error);
    else if (background->warnings->len > 0)
        app_say(app, STYLE_WARNING, "%s",
                warning_at(background->warnings, background->warnings->len - 1)->text);
    else if (task->kind == COSTS_MEASURED)
        app_say(app, STYLE_GOOD,
                "Measured the sensitivity; c lists the best changes, and 2 the best mixes");
}

static void collect(App *app, CostTask *task)
{
    BackgroundTask *background = &task->background;
    bool shown = cost_task_is_measuring(task);
    g_autofree char *told = atomic_exchange(&background->told, NULL);
    if (told && shown && !(app->message && app->message_style == STYLE_WARNING))
        app_say(app, STYLE_PLAIN, "%s", told);
    /* A failure needs a dialog, which must not take the keys from one that is open. */
    if (!background->finished || (shown && background->error && app->dialogs->len > 0) ||
        !cost_task_collect(task))
        return;
    if (!background->error)
        workspace_take_costs(app->workspace);
    if (shown)
        report(app, task);
}

/* Weight errors also stand in for sensitivity, under a budget that waits for it. */
static bool is_needed(const Workspace *workspace, const CostTask *task)
{
    const CostTask *awaited = workspace_awaited(workspace);
    return task == awaited ||
           (awaited && workspace->layout->budget && task->kind == COSTS_BY_ERROR);
}

/* What was cancelled or failed is not tried again unless it is asked for. */
static CostLookup lookup_needed(const Workspace *workspace, const CostTask *task)
{
    if (needs_download(workspace, task) ||
        cost_task_find(task, workspace->catalog, workspace_plan(workspace)))
        return LOOKUP_NONE;
    CostLookup lookup = task->asked || is_needed(workspace, task) ? LOOKUP_MEASURE
                        : task->kind == COSTS_MEASURED            ? LOOKUP_CACHE
                                                                  : LOOKUP_NONE;
    return is_about_plan(workspace, task) && task->lookup >= lookup ? LOOKUP_NONE : lookup;
}

static void follow(App *app, CostTask *task)
{
    const Workspace *workspace = app->workspace;
    if (task->subject && !is_about_plan(workspace, task)) {
        if (cost_task_is_measuring(task) && !workspace_awaited(workspace))
            app_say(app, STYLE_WARNING, "Stopped measuring the %s, which was for other settings",
                    subject_name(task));
        cost_task_abandon(task);
    }
    if (task->kind == COSTS_BY_ERROR && task->background.running && workspace->sensitivity &&
        !is_needed(workspace, task))
        cost_task_abandon(task);
    if (task->background.running)
        collect(app, task);
    if (task->background.running)
        return;
    CostLookup lookup = lookup_needed(workspace, task);
    task->asked = false;
    g_autoptr(GError) error = NULL;
    if (lookup != LOOKUP_NONE && !cost_task_start(task, workspace->layout, lookup, &error))
        app_say(app, STYLE_WARNING, "%s", error->message);
}

void actions_follow_costs(App *app)
{
    /* A run borrows the layout, which new costs would replace. */
    const Dialog *top = app_top_dialog(app);
    if (!app->workspace->layout || (top && top->context == IN_RUN))
        return;
    follow(app, app->workspace->sensitivity_task);
    follow(app, app->workspace->error_task);
}
