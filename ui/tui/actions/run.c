/* The key that converts: what stands in its way, where the output goes, and the dialog that shows
 * the progress and then the result. */
#include "plan/layout/engines.h"
#include "session/conversion_task.h"
#include "tui/actions/actions.h"
#include "tui/widgets/dialogs.h"
#include "tui/widgets/waiting.h"

enum { RUN_WIDTH = 64, FRAME_MS = 100 };

/* Takes all keys while it is open, which keeps the plan from changing under the task. */
typedef struct {
    Dialog dialog;
    ConversionTask *task;
    gint64 started;
} RunDialog;

/* A Markdown table is too wide for a dialog, and cannot be copied out of one. */
static void show_outputs(App *app, Page *page, const Job *job, ShortText duration)
{
    size_t count = job_model_count(job);
    page_add(page, STYLE_PLAIN, "Wrote %zu models in %s", count, duration.text);
    for (const JobOutput *output = job->outputs; output < job->outputs + count; output++) {
        const Layout *layout = output->layout;
        g_autofree char *file = job_output_file(layout, output->path, 0);
        g_autofree char *name = g_path_get_basename(file);
        page_add(page, STYLE_PLAIN, "%s", name);
        ShortText error = nmse_text(stats_mean_nmse(output->stats, layout->count));
        ShortText summary =
            text_short("%s, %.2f bits per weight, error %s", text_bytes(layout->bytes).text,
                       layout_bits_per_weight(layout), error.text);
        page_add_led(page, "  ", STYLE_DIM, summary.text);
    }
    page_add(page, STYLE_PLAIN, "Their table for a model card is printed when you quit.");
    g_clear_pointer(&app->card, g_ptr_array_unref);
    app->card = job_model_card(job);
}

static void show_result(App *app, const RunDialog *run)
{
    const Job *job = &run->task->job;
    const BackgroundTask *background = &run->task->background;
    ShortText duration =
        text_duration((double)(g_get_monotonic_time() - run->started) / G_USEC_PER_SEC);
    const JobOutput *output = job->outputs;
    const Layout *layout = output->layout;
    g_autofree char *file = job_output_file(layout, output->path, 0);
    g_autofree char *command = job_next_command(layout, output->path);
    Page *page = page_new();
    if (job_model_count(job) > 1) {
        show_outputs(app, page, job, duration);
    } else {
        page_add(page, STYLE_PLAIN, "Wrote %s", file);
        page_add(page, STYLE_PLAIN, "%s, %.2f bits per weight, in %s",
                 text_bytes(layout->bytes).text, layout_bits_per_weight(layout), duration.text);
    }
    for (size_t i = job_model_count(job); i < job->count; i++)
        page_add(page, STYLE_PLAIN, "Projector: %s, %s", job->outputs[i].path,
                 text_bytes(job->outputs[i].layout->bytes).text);
    if (output->reused_tensors > 0)
        page_add(page, STYLE_PLAIN, "Copied %zu of %zu tensors from %s", output->reused_tensors,
                 layout->count, plan_text(layout->plan, OPTION_REUSE));
    for (guint i = 0; i < background->warnings->len; i++)
        page_add(page, STYLE_WARNING, "%s", warning_at(background->warnings, i)->text);
    /* With --keep-temp, a message says where the temporary files are. */
    for (guint i = 0; i < background->messages->len; i++) {
        const TaskMessage *message = background->messages->pdata[i];
        if (!message->is_warning && plan_says(layout->plan, OPTION_KEEP_TEMP, "true"))
            page_add(page, STYLE_DIM, "%s", message->text);
    }
    page_add(page, STYLE_PLAIN, "%s", "");
    page_add(page, STYLE_PLAIN, "Try it:");
    page_add_led(page, "  ", STYLE_KEY, command);
    dialog_page(app, "Done", page);
    g_free(app->exit_message);
    app->exit_message = g_strdup_printf("Wrote %s. Try it: %s", file, command);
}

static void poll_run(App *app, Dialog *dialog)
{
    RunDialog *run = (RunDialog *)dialog;
    BackgroundTask *task = &run->task->background;
    task_read_messages(task);
    if (!task_collect(task))
        return;
    app_close_dialog(app, dialog);
    workspace_follow_download(app->workspace, task->error ? NULL : &task->error);
    preview_pause(app->workspace->preview, app->workspace->paused);
    if (status_is(task->error, STATUS_CANCELLED))
        app_say(app, STYLE_WARNING, "Cancelled; nothing was written");
    else if (task->error)
        app_fail(app, task->error);
    else if (run->task->path)
        show_result(app, run);
    else if (workspace_awaited(app->workspace))
        app_say(app, STYLE_PLAIN, "Downloaded; measuring the sensitivity");
    else
        app_say(app, STYLE_PLAIN, "Downloaded; ranking the matrices by their errors");
}

static void draw_run(App *app, Dialog *dialog, Rect area)
{
    ConversionTask *conversion = ((RunDialog *)dialog)->task;
    BackgroundTask *task = &conversion->background;
    const char *stage = task->progress.stage;
    const char *title = stage ? stage : "Converting", *path = conversion->path;
    if (task->progress.downloading || !path) {
        title = "Downloading";
        path = conversion->model->path;
    }
    g_autoptr(Page) messages = page_new();
    for (guint i = 0; i < task->messages->len; i++) {
        const TaskMessage *message = task->messages->pdata[i];
        page_add(messages, message->is_warning ? STYLE_WARNING : STYLE_DIM, "%s", message->text);
    }
    int height = page_height(messages, MIN(RUN_WIDTH, area.width - 4));
    Rect inside = draw_box(area, RUN_WIDTH, 4 + height, title);
    Pen pen = pen_at(rect_take_top(&inside, 2), 0);
    pen_tail(&pen, STYLE_PLAIN, inside.width, path);
    waiting_draw_progress(rect_take_top(&inside, 2), &task->progress,
                          stopwatch_seconds(&task->stopwatch, &task->progress));
    page_draw(messages, inside, &(int){0});
    app_frame_within(app, FRAME_MS);
}

static void handle_run(App *app G_GNUC_UNUSED, Dialog *dialog, Event event)
{
    Progress *progress = &((RunDialog *)dialog)->task->background.progress;
    if (event.action == ACTION_CANCEL)
        progress->cancelled = progress->abandoned = true;
}

static void destroy_run(Dialog *dialog)
{
    conversion_task_free(((RunDialog *)dialog)->task);
    g_free(dialog);
}

/* Without a path, only downloads the model. */
static void start_run(App *app, const char *path, bool replace)
{
    g_autoptr(GError) error = NULL;
    RunDialog run = {{IN_RUN, draw_run, handle_run, destroy_run, poll_run},
                     .started = g_get_monotonic_time()};
    preview_pause(app->workspace->preview, true);
    run.task = conversion_task_start(app->workspace, path, replace, &error);
    if (run.task) {
        app_open_dialog(app, g_memdup2(&run, sizeof run));
    } else {
        preview_pause(app->workspace->preview, app->workspace->paused);
        app_fail(app, error);
    }
}

static void start(App *app, const Destination *destination G_GNUC_UNUSED, const char *path,
                  bool replace)
{
    start_run(app, path, replace);
}

/* A new sentence with a space before it, or an empty string. */
static char *method_note(const App *app)
{
    const Layout *layout = app->workspace->layout;
    if (app->forecast.sequences > 0) {
        g_autofree char *text = method_forecast_text(&app->forecast);
        return g_strdup_printf(" %s.", text);
    }
    if (layout->target.format->takes_importance && layout->quantized > 0 &&
        *layout->rtn_reason.text)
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
    const char *verb = layout_streams(layout) ? "streams" : "first downloads";
    ShortText first = {""};
    if (download > 0)
        first = text_short("It %s %s from the hub. ", verb, text_bytes(download).text);
    return g_strdup_printf("%sIt needs %s, and the disk has %s free. The %s loads in %s.%s",
                           first.text, text_bytes(bytes).text, text_bytes(free_bytes).text,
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
        start_run(app, NULL, false);
}

void actions_run(App *app)
{
    const Layout *layout = app->workspace->layout;
    if (layout->refusal) {
        g_autofree char *question = g_strdup_printf(
            "The %s method cannot run here. Use round-to-nearest instead, at the same size?",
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
