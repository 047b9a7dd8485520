/* The keys that look past plain weight error: KL divergence, and error weighted by activations. */
#include "tui/actions/actions.h"

static void say_reading(App *app, const KldReading *reading, const GPtrArray *warnings)
{
    const KldResult *found = &reading->divergence;
    if (warnings && warnings->len > 0) {
        app_say(app, STYLE_WARNING, "KLD %s, but %s", kld_text(found->kld).text,
                warning_at(warnings, warnings->len - 1)->text);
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
    const KldReading *known = kld_task_find(task, workspace->now);
    g_autoptr(GError) error = NULL;
    if (task->pending)
        task->background.progress.cancelled = true;
    else if (known)
        say_reading(app, known, NULL);
    else if (preview_is_remote(workspace->preview))
        app_say(app, STYLE_WARNING, "Running the model takes all its weights; r downloads them");
    else if (workspace->layout->unmeasured->len > 0)
        app_say(app, STYLE_WARNING, "The mixed ratio goes by error, and is not settled yet");
    else if (layout_lacks_costs(workspace->layout))
        actions_need_costs(app);
    else if (calibration_check_kind(workspace->layout->catalog->model, &error) &&
             kld_task_start(task, workspace->layout, workspace->now->error, &error))
        app_say(app, STYLE_PLAIN, "Measuring this plan's KL divergence; K cancels");
    else
        app_fail(app, error);
}

void actions_follow_kld(App *app)
{
    KldTask *task = app->workspace->kld_task;
    g_autofree char *told = atomic_exchange(&task->background.told, NULL);
    if (told)
        app_say(app, STYLE_PLAIN, "%s", told);
    /* A failure may need a dialog, which must not take the keys from one that is open. */
    if (app->dialogs->len > 0 || !kld_task_collect(task))
        return;
    if (!task->background.error) {
        workspace_update_prediction(app->workspace);
        say_reading(app, kld_task_latest(task), task->background.warnings);
    } else if (status_is(task->background.error, STATUS_CANCELLED)) {
        app_say(app, STYLE_WARNING, "Stopped measuring the KL divergence");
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
