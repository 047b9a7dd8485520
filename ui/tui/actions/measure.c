/* Starts and follows the background measurements: a plan's KL divergence, and the costs by which a
 * budget chooses types. Costs are sensitivities or, where those cannot be had, weight errors. */
#include "session/budget_slider.h"
#include "tui/actions/actions.h"
#include "tui/widgets/loss_text.h"

static void say_kld(App *app, const KldMeasurement *result, const GPtrArray *warnings)
{
    const KldResult *found = &result->divergence;
    if (warnings && warnings->len > 0) {
        app_say(app, STYLE_WARNING, "%s, but %s", loss_measured_text(found).text,
                warning_at(warnings, warnings->len - 1)->text);
        return;
    }
    if (found->pooled) {
        app_say(app, STYLE_PLAIN, "Embeddings are at a %s ± %s to the original's; the lowest is %s",
                loss_measured_text(found).text, loss_error_text(found).text,
                cosine_text_like(found->cosine_min, found->cosine).text);
        return;
    }
    app_say(app, STYLE_PLAIN, "KLD %s ± %s; same top token %.1f%%; perplexity %.5g → %.5g",
            kld_text(found->kld).text, kld_error_text(found).text, 100 * found->same_top,
            found->perplexity, found->other_perplexity);
}

void actions_measure_kld(App *app)
{
    const Workspace *workspace = app->workspace;
    KldTask *task = workspace->kld_task;
    const KldMeasurement *known = kld_task_find(task, workspace->now);
    g_autoptr(GError) error = NULL;
    if (task->pending)
        task->background.progress.cancelled = true;
    else if (known)
        say_kld(app, known, NULL);
    else if (preview_is_remote(workspace->preview))
        app_say(app, STYLE_WARNING, "Running the model takes all its weights; r downloads them");
    else if (workspace->layout->unmeasured->len > 0)
        app_say(app, STYLE_WARNING, "The mixed ratio goes by error, and is not settled yet");
    else if (layout_lacks_costs(workspace->layout))
        actions_need_costs(app);
    else if (calibration_check_kind(workspace->layout->catalog->model, &error) &&
             kld_task_start(task, workspace->layout, workspace->now->error, &error))
        app_say(app, STYLE_PLAIN, "Measuring this plan's %s; K cancels", loss_name(workspace));
    else
        app_fail(app, error);
}

void actions_follow_kld(App *app)
{
    KldTask *task = app->workspace->kld_task;
    const char *message = task_read_messages(&task->background);
    if (message)
        app_say(app, STYLE_PLAIN, "%s", message);
    /* A failure may need a dialog, which must not take the keys from one that is open. */
    if (app->dialogs->len > 0 || !kld_task_collect(task))
        return;
    if (!task->background.error) {
        workspace_update_prediction(app->workspace);
        say_kld(app, kld_task_latest(task), task->background.warnings);
    } else if (status_is(task->background.error, STATUS_CANCELLED)) {
        app_say(app, STYLE_WARNING, "Stopped measuring the %s", loss_name(app->workspace));
    } else {
        app_fail(app, task->background.error);
    }
}

void actions_weight_errors(App *app)
{
    Workspace *workspace = app->workspace;
    if (!workspace->imatrix) {
        app_say(app, STYLE_WARNING, "Set imatrix in Settings first; quantplan calibrate makes one");
        return;
    }
    workspace_toggle_weighting(workspace);
    app_say(app, STYLE_PLAIN,
            workspace->weighted ? "Errors are weighted by activations; A goes back"
                                : "Errors are unweighted again");
}

static const char *costs_name(const CostTask *task)
{
    return task->kind == COSTS_MEASURED ? "sensitivity" : "weight errors";
}

static bool needs_download(const Workspace *workspace, const CostTask *task)
{
    return task->kind == COSTS_MEASURED && preview_is_remote(workspace->preview);
}

static bool is_about_plan(const Workspace *workspace, const CostTask *task)
{
    return costs_serve(task->key, workspace->catalog, workspace_plan(workspace));
}

/* Asks for a measurement, which follow_cost_task starts once the thread is free. */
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

/* Where sensitivity cannot be measured, the key serves the weight errors that a plan waits for. */
void actions_sensitivity(App *app)
{
    const Workspace *workspace = app->workspace;
    g_autofree char *why = layout_why_not_run(workspace->layout);
    CostTask *task = why ? workspace->error_task : workspace->sensitivity_task;
    g_autoptr(GError) error = NULL;
    if (task->asked || cost_task_is_measuring(task)) {
        task->asked = false;
        task->background.progress.cancelled = true;
    } else if (why && !workspace_awaited(workspace)) {
        status_fail(&error,
                    "%s. So its sensitivity cannot be measured, and a budget goes by weight "
                    "error and a prior by role and depth.",
                    why);
        app_fail(app, error);
    } else if (!why && workspace->layout->wants_costs == COSTS_BY_ERROR) {
        g_autoptr(Plan) plan = plan_copy(workspace_plan(workspace));
        plan_use_sensitivity(plan, workspace->catalog->export->format);
        app_change(app, plan, "Made the types go by sensitivity");
        if (!workspace->sensitivity)
            ask(app, task);
    } else if (workspace->sensitivity) {
        app_say(app, STYLE_PLAIN,
                "The sensitivity is known; K checks the prediction by a measurement");
    } else if (ask(app, task)) {
        app_say(app, STYLE_PLAIN, "Measuring the %s; S cancels", costs_name(task));
    }
}

const Costs *actions_need_costs(App *app)
{
    const Workspace *workspace = app->workspace;
    const Layout *layout = workspace->layout;
    const Costs *costs = workspace->sensitivity;
    if (!costs)
        costs = cost_task_find(workspace->error_task, workspace->catalog, layout->plan);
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
                costs_name(task));
    return NULL;
}

static void report_costs(App *app, const CostTask *task)
{
    const BackgroundTask *background = &task->background;
    if (status_is(background->error, STATUS_CANCELLED))
        app_say(app, STYLE_WARNING, "Stopped measuring the %s; S starts again", costs_name(task));
    else if (background->error)
        app_fail(app, background->error);
    else if (background->warnings->len > 0)
        app_say(app, STYLE_WARNING, "%s",
                warning_at(background->warnings, background->warnings->len - 1)->text);
    else if (task->kind == COSTS_MEASURED)
        app_say(app, STYLE_GOOD,
                "Measured the sensitivity; c lists the best changes, and 2 the best mixes");
}

static void collect_costs(App *app, CostTask *task)
{
    BackgroundTask *background = &task->background;
    bool shown = cost_task_is_measuring(task);
    const char *message = task_read_messages(background);
    if (message && shown && !(app->message && app->message_style == STYLE_WARNING))
        app_say(app, STYLE_PLAIN, "%s", message);
    /* A failure needs a dialog, which must not take the keys from one that is open. */
    if (!background->finished || (shown && background->error && app->dialogs->len > 0) ||
        !cost_task_collect(task))
        return;
    if (!background->error)
        workspace_take_costs(app->workspace);
    if (shown)
        report_costs(app, task);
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
    CostLookup lookup = task->kind == COSTS_MEASURED ? LOOKUP_CACHE : LOOKUP_NONE;
    if (task->asked || is_needed(workspace, task))
        lookup = LOOKUP_MEASURE;
    return is_about_plan(workspace, task) && task->lookup >= lookup ? LOOKUP_NONE : lookup;
}

static void follow_cost_task(App *app, CostTask *task)
{
    const Workspace *workspace = app->workspace;
    if (task->key && !is_about_plan(workspace, task)) {
        if (cost_task_is_measuring(task) && !workspace_awaited(workspace))
            app_say(app, STYLE_WARNING, "Stopped measuring the %s, which was for other settings",
                    costs_name(task));
        cost_task_abandon(task);
    }
    if (task->kind == COSTS_BY_ERROR && task->background.running && workspace->sensitivity &&
        !is_needed(workspace, task))
        cost_task_abandon(task);
    if (task->background.running)
        collect_costs(app, task);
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
    follow_cost_task(app, app->workspace->sensitivity_task);
    follow_cost_task(app, app->workspace->error_task);
}
