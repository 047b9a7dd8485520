/* The key that converts: what stands in its way, and where the result goes. */
#include "plan/layout/engines.h"
#include "tui/actions/actions.h"
#include "tui/actions/conversion.h"
#include "tui/widgets/destination.h"
#include "tui/widgets/dialogs.h"

static void start(App *app, const Destination *destination G_GNUC_UNUSED, const char *path,
                  bool replace)
{
    conversion_start(app, path, replace);
}

/* A new sentence with a space before it, or an empty string. */
static char *method_note(const App *app)
{
    const Layout *layout = app->workspace->layout;
    if (app->forecast.sequences > 0) {
        g_autofree char *text = method_forecast_text(&app->forecast);
        return g_strdup_printf(" %s.", text);
    }
    if (layout->metadata && layout->quantized > 0 && *layout->rtn_reason.text)
        return g_strdup_printf(" The method is rtn, since %s.", layout->rtn_reason.text);
    return g_strdup("");
}

static char *check_path(App *app, const char *path, GPtrArray *taken, GError **error)
{
    const Layout *layout = app->workspace->layout;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_auto(Job) job = {0};
    if (!conversion_job(&job, app->workspace, path, warnings, error))
        return NULL;
    uint64_t bytes = 0, free_bytes = 0;
    for (const JobOutput *output = job.outputs; output < job.outputs + job.count; output++) {
        if (!job_check_output(output->layout, job.manifest, output->path, &free_bytes, error))
            return NULL;
        bytes += output->layout->bytes;
        if (job_output_is_taken(output->layout, output->path))
            g_ptr_array_add(taken, job_output_file(output->layout, output->path, 0));
        char *work = job_work_at_stake(&job, output);
        if (work)
            g_ptr_array_add(taken, work);
    }
    if (!method_forecast_check(&app->forecast, &job, error))
        return NULL;
    g_autofree char *method = method_note(app);
    g_autofree char *list = engines_describe(layout);
    uint64_t download = app->workspace->download_bytes;
    ShortText first = text_short("It %s %s from the hub. ",
                                 layout_streams(layout) ? "streams" : "first downloads",
                                 text_bytes(download).text);
    return g_strdup_printf("%sIt needs %s, and the disk has %s free. The %s loads in %s.%s",
                           download > 0 ? first.text : "", text_bytes(bytes).text,
                           text_bytes(free_bytes).text,
                           job_writes_folder(layout, path) ? "folder" : "file", list, method);
}

static void ask_for_path(App *app)
{
    const Layout *layout = app->workspace->layout;
    g_autofree char *path =
        (plan_has_several_types(layout->plan) ? layout_output_pattern : layout_output)(layout);
    /* The forecast does not depend on the path, and is too slow to make for each key. */
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_auto(Job) job = {0};
    app->forecast = (MethodForecast){0};
    if (conversion_job(&job, app->workspace, NULL, warnings, NULL))
        app->forecast = method_forecast(&job, false);
    destination_ask(app, &(Destination){.title = "Convert to", .check = check_path, .write = start},
                    path);
}

static void answer_try(App *app, Action answer, void *data G_GNUC_UNUSED)
{
    if (answer == ACTION_ACCEPT)
        ask_for_path(app);
}

static void answer_use_rtn(App *app, Action answer, void *data G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_copy(workspace_plan(app->workspace));
    plan_put(plan, OPTION_METHOD, "rtn", ORIGIN_PLANNER);
    if (answer == ACTION_ACCEPT && app_change(app, plan, "Set method to rtn"))
        actions_run(app);
}

static void answer_download(App *app, Action answer, void *data G_GNUC_UNUSED)
{
    if (answer == ACTION_ACCEPT)
        conversion_start(app, NULL, false);
}

void actions_run(App *app)
{
    const Layout *layout = app->workspace->layout;
    if (layout->refusal) {
        g_autofree char *question = g_strdup_printf(
            "The %s method cannot run here. Round plainly instead, to the same size?",
            plan_text(layout->plan, OPTION_METHOD));
        dialog_question(app, IN_QUESTION, "The method is not available", question, answer_use_rtn,
                        (Closure){0});
        return;
    }
    bool by_sensitivity = workspace_awaited(app->workspace) == app->workspace->sensitivity_task;
    if ((by_sensitivity || layout->unmeasured->len > 0) &&
        preview_is_remote(app->workspace->preview)) {
        g_autofree char *question = g_strdup_printf(
            "%s, which takes all the weights. Download %s now?",
            by_sensitivity ? "The types go by sensitivity" : "The mixed ratio goes by error",
            text_bytes(app->workspace->download_bytes).text);
        dialog_question(app, IN_QUESTION, "The model is on the hub", question, answer_download,
                        (Closure){0});
        return;
    }
    if (layout_lacks_costs(layout)) {
        actions_need_costs(app);
        return;
    }
    if (layout->unmeasured->len > 0) {
        app_say(app, STYLE_WARNING,
                "The mixed ratio goes by error, and waits for that of %u tensor%s",
                layout->unmeasured->len, text_plural(layout->unmeasured->len));
        return;
    }
    if (!app->workspace->failure) {
        ask_for_path(app);
        return;
    }
    /* The job checks again, and a read that failed may work by now. */
    g_autofree char *question = g_strconcat(app->workspace->failure, ". Try all the same?", NULL);
    dialog_question(app, IN_QUESTION, "The conversion would fail", question, answer_try,
                    (Closure){0});
}
