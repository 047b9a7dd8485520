/* Starts and follows the measuring of costs: what the plan needs, and what the user asks for. */
#include "session/budget_slider.h"
#include "tui/actions/actions.h"

static const char *subject_name(const Surveyor *surveyor)
{
    return surveyor->kind == COSTS_MEASURED ? "sensitivity" : "weight errors";
}

static bool needs_download(const Workspace *workspace, const Surveyor *surveyor)
{
    return surveyor->kind == COSTS_MEASURED && preview_is_sparing(workspace->preview);
}

static bool is_about_plan(const Workspace *workspace, const Surveyor *surveyor)
{
    return costs_serve(surveyor->subject, workspace->catalog, workspace_plan(workspace));
}

/* It starts once the surveyor is free. */
static bool ask(App *app, Surveyor *surveyor)
{
    if (needs_download(app->workspace, surveyor)) {
        app_say(app, STYLE_WARNING,
                "Measuring sensitivity takes all the weights; r downloads them");
        return false;
    }
    if (!surveyor_is_measuring(surveyor)) {
        surveyor_abandon(surveyor);
        surveyor->asked = true;
    }
    return true;
}

static bool is_busy(const Surveyor *surveyor)
{
    return surveyor->asked || surveyor_is_measuring(surveyor);
}

/* Under a budget that goes by weight error. */
static void go_by_sensitivity(App *app)
{
    g_autoptr(Plan) plan = plan_copy(workspace_plan(app->workspace));
    dial_go_by_sensitivity(plan, app->workspace->catalog->export->format);
    app_change(app, plan, "Made the types go by sensitivity");
}

/* Where sensitivity cannot be measured, the key serves the weight errors that a plan waits for. */
void actions_sensitivity(App *app)
{
    const Workspace *workspace = app->workspace;
    g_autofree char *why = layout_why_not_run(workspace->layout);
    Surveyor *surveyor = why ? workspace->by_error : workspace->by_sensitivity;
    g_autoptr(GError) error = NULL;
    if (is_busy(surveyor)) {
        surveyor->asked = false;
        surveyor->errand.progress.cancelled = true;
    } else if (why && !workspace_awaited(workspace)) {
        status_fail(&error,
                    "%s. So its sensitivity cannot be measured, and a budget goes by weight "
                    "error and a prior by role and depth.",
                    why);
        app_fail(app, error);
    } else if (!why && workspace->layout->wants_costs == COSTS_BY_ERROR) {
        go_by_sensitivity(app);
        if (!workspace->sensitivity)
            ask(app, surveyor);
    } else if (workspace->sensitivity) {
        app_say(app, STYLE_PLAIN,
                "The sensitivity is known; K checks the prediction by a measurement");
    } else if (ask(app, surveyor)) {
        app_say(app, STYLE_PLAIN, "Measuring the %s; S cancels", subject_name(surveyor));
    }
}

const Costs *actions_need_costs(App *app)
{
    const Workspace *workspace = app->workspace;
    const Layout *layout = workspace->layout;
    const Costs *costs = workspace->sensitivity
                             ? workspace->sensitivity
                             : surveyor_find(workspace->by_error, workspace->catalog, layout->plan);
    Surveyor *surveyor = workspace_awaited(workspace);
    if (costs && !surveyor)
        return costs;
    if (!surveyor) {
        g_autofree char *why = layout_why_not_run(layout);
        surveyor = why || needs_download(workspace, workspace->by_sensitivity)
                       ? workspace->by_error
                       : workspace->by_sensitivity;
    }
    if (ask(app, surveyor))
        app_say(app, STYLE_WARNING, "That needs the %s: measuring now, so try again after",
                subject_name(surveyor));
    return NULL;
}

static void report(App *app, const Surveyor *surveyor)
{
    const Errand *errand = &surveyor->errand;
    if (status_is(errand->error, STATUS_CANCELLED))
        app_say(app, STYLE_WARNING, "Stopped measuring the %s; S starts again",
                subject_name(surveyor));
    else if (errand->error)
        app_fail(app, errand->error);
    else if (errand->warnings->len > 0)
        app_say(app, STYLE_WARNING, "%s",
                (char *)errand->warnings->pdata[errand->warnings->len - 1]);
    else if (surveyor->kind == COSTS_MEASURED)
        app_say(app, STYLE_GOOD,
                "Measured the sensitivity; c lists the best changes, and 2 the best mixes");
}

static void collect(App *app, Surveyor *surveyor)
{
    Errand *errand = &surveyor->errand;
    bool shown = surveyor_is_measuring(surveyor);
    g_autofree char *told = atomic_exchange(&errand->told, NULL);
    if (told && shown && !(app->message && app->message_style == STYLE_WARNING))
        app_say(app, STYLE_PLAIN, "%s", told);
    /* A failure needs a dialog, which must not take the keys from one that is open. */
    if (!errand->finished || (shown && errand->error && app->dialogs->len > 0) ||
        !surveyor_collect(surveyor))
        return;
    if (!errand->error)
        workspace_take_costs(app->workspace);
    if (shown)
        report(app, surveyor);
}

/* Weight errors also stand in for sensitivity, under a budget that waits for it. */
static bool is_needed(const Workspace *workspace, const Surveyor *surveyor)
{
    const Surveyor *awaited = workspace_awaited(workspace);
    return surveyor == awaited ||
           (awaited && workspace->layout->budget && surveyor->kind == COSTS_BY_ERROR);
}

/* What was cancelled or failed is not tried again unless it is asked for. */
static SurveyDepth depth_needed(const Workspace *workspace, const Surveyor *surveyor)
{
    if (needs_download(workspace, surveyor) ||
        surveyor_find(surveyor, workspace->catalog, workspace_plan(workspace)))
        return SURVEY_NONE;
    SurveyDepth depth = surveyor->asked || is_needed(workspace, surveyor) ? SURVEY_MEASURE
                        : surveyor->kind == COSTS_MEASURED                ? SURVEY_RECALL
                                                                          : SURVEY_NONE;
    return is_about_plan(workspace, surveyor) && surveyor->depth >= depth ? SURVEY_NONE : depth;
}

static void follow(App *app, Surveyor *surveyor)
{
    const Workspace *workspace = app->workspace;
    if (surveyor->subject && !is_about_plan(workspace, surveyor)) {
        if (surveyor_is_measuring(surveyor) && !workspace_awaited(workspace))
            app_say(app, STYLE_WARNING, "Stopped measuring the %s, which was for other settings",
                    subject_name(surveyor));
        surveyor_abandon(surveyor);
    }
    if (surveyor->kind == COSTS_BY_ERROR && surveyor->errand.running && workspace->sensitivity &&
        !is_needed(workspace, surveyor))
        surveyor_abandon(surveyor);
    if (surveyor->errand.running)
        collect(app, surveyor);
    if (surveyor->errand.running)
        return;
    SurveyDepth depth = depth_needed(workspace, surveyor);
    surveyor->asked = false;
    g_autoptr(GError) error = NULL;
    if (depth != SURVEY_NONE && !surveyor_start(surveyor, workspace->layout, depth, &error))
        app_say(app, STYLE_WARNING, "%s", error->message);
}

void actions_follow_surveys(App *app)
{
    /* A run borrows the layout, which new costs would replace. */
    const Dialog *top = app_top_dialog(app);
    if (!app->workspace->layout || (top && top->context == IN_RUN))
        return;
    follow(app, app->workspace->by_sensitivity);
    follow(app, app->workspace->by_error);
}
