#include "tui/actions/conversion.h"

#include "base/workers.h"
#include "model/fetch.h"
#include "tui/widgets/dialogs.h"
#include "tui/widgets/waiting.h"

enum { RUN_WIDTH = 64, FRAME_MS = 100 };

/* No key reaches the plan while this dialog is open, so the job can borrow the layout. */
typedef struct {
    Dialog dialog;
    const Model *model;
    Job job; /* unused where the model is only downloaded */
    char *path;
    Progress progress;
    gint64 started;
    Stopwatch stopwatch;
    int wake_descriptor;
    pthread_t thread;
    bool running; /* the thread has to be joined */
    atomic_bool finished;
    GPtrArray *warnings; /* the job's, until it has finished */
    GPtrArray *lines;    /* what it has told, under the lock */
    GPtrArray *early;    /* its warnings at the outset, likewise */
    pthread_mutex_t lock;
    GError *error;
} RunDialog;

static double seconds_of(const RunDialog *run)
{
    return (double)(g_get_monotonic_time() - run->started) / G_USEC_PER_SEC;
}

static void tell(const char *line, void *context)
{
    RunDialog *run = context;
    pthread_mutex_lock(&run->lock);
    g_ptr_array_add(run->lines, g_strdup(line));
    pthread_mutex_unlock(&run->lock);
}

static void warn_early(void *context)
{
    RunDialog *run = context;
    pthread_mutex_lock(&run->lock);
    warnings_copy(run->early, run->warnings);
    pthread_mutex_unlock(&run->lock);
}

static void *convert(void *argument)
{
    RunDialog *run = argument;
    if (run->path)
        job_run(&run->job, &run->error);
    else
        model_fetch(run->model, &run->progress, &run->error);
    run->finished = true;
    workers_wake(run->wake_descriptor);
    return NULL;
}

/* A Markdown table is too wide for a dialog, and cannot be copied out of one. */
static void show_outputs(App *app, Page *page, const RunDialog *run)
{
    const Job *job = &run->job;
    page_add(page, STYLE_PLAIN, "Wrote %zu models in %s", job->count,
             text_duration(seconds_of(run)).text);
    for (const JobOutput *output = job->outputs; output < job->outputs + job->count; output++) {
        const Layout *layout = output->layout;
        g_autofree char *file = job_output_file(layout, output->path, 0);
        g_autofree char *name = g_path_get_basename(file);
        page_add(page, STYLE_PLAIN, "%s", name);
        page_add_led(page, "  ", STYLE_DIM,
                     text_short("%s, %.2f bits per weight, error %s",
                                text_bytes(layout->bytes).text, layout_bits_per_weight(layout),
                                nmse_text(stats_mean_nmse(output->stats, layout->count)).text)
                         .text);
    }
    page_add(page, STYLE_PLAIN, "Their table for a model card is printed when you quit.");
    g_clear_pointer(&app->card, g_ptr_array_unref);
    app->card = job_model_card(job);
}

static void show_result(App *app, const RunDialog *run)
{
    const JobOutput *output = run->job.outputs;
    const Layout *layout = output->layout;
    g_autofree char *file = job_output_file(layout, output->path, 0);
    g_autofree char *command = job_next_command(layout, output->path);
    Page *page = page_new();
    if (run->job.count > 1) {
        show_outputs(app, page, run);
    } else {
        page_add(page, STYLE_PLAIN, "Wrote %s", file);
        page_add(page, STYLE_PLAIN, "%s, %.2f bits per weight, in %s",
                 text_bytes(layout->bytes).text, layout_bits_per_weight(layout),
                 text_duration(seconds_of(run)).text);
    }
    if (output->reused_tensors > 0)
        page_add(page, STYLE_PLAIN, "Copied %zu of %zu tensors from %s", output->reused_tensors,
                 layout->count, plan_text(layout->plan, OPTION_REUSE));
    for (guint i = 0; i < run->warnings->len; i++)
        page_add(page, STYLE_WARNING, "%s", warning_at(run->warnings, i)->text);
    for (guint i = 0; plan_says(layout->plan, OPTION_KEEP_TEMP, "true") && i < run->lines->len; i++)
        page_add(page, STYLE_DIM, "%s", (char *)run->lines->pdata[i]);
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
    if (!run->finished)
        return;
    app_close_dialog(app, dialog);
    workspace_follow_download(app->workspace, run->error ? NULL : &run->error);
    preview_pause(app->workspace->preview, app->workspace->paused);
    if (!run->error && !run->path)
        app_say(app, STYLE_PLAIN,
                workspace_awaited(app->workspace)
                    ? "Downloaded; measuring the sensitivity"
                    : "Downloaded; ranking the layers by their errors");
    else if (!run->error)
        show_result(app, run);
    else if (status_is(run->error, STATUS_CANCELLED))
        app_say(app, STYLE_WARNING, "Cancelled; nothing was written");
    else
        app_fail(app, run->error);
}

static void draw_run(App *app, Dialog *dialog, Rect area)
{
    RunDialog *run = (RunDialog *)dialog;
    bool downloading = run->progress.downloading || !run->path;
    const char *stage = run->progress.stage;
    g_autoptr(Page) told = page_new();
    pthread_mutex_lock(&run->lock);
    for (guint i = 0; i < run->lines->len; i++)
        page_add(told, STYLE_DIM, "%s", (char *)run->lines->pdata[i]);
    for (guint i = 0; i < run->early->len; i++)
        page_add(told, STYLE_WARNING, "%s", warning_at(run->early, i)->text);
    int told_height =
        run->lines->len + run->early->len ? page_height(told, MIN(RUN_WIDTH, area.width - 4)) : 0;
    pthread_mutex_unlock(&run->lock);
    Rect inside = draw_box(area, RUN_WIDTH, 4 + told_height,
                           downloading ? "Downloading"
                           : stage     ? stage
                                       : "Converting");
    Pen pen = pen_at(rect_take_top(&inside, 2), 0);
    pen_tail(&pen, STYLE_PLAIN, inside.width, downloading ? run->model->path : run->path);
    waiting_draw_progress(rect_take_top(&inside, 2), &run->progress,
                          stopwatch_seconds(&run->stopwatch, &run->progress));
    if (told_height > 0)
        page_draw(told, inside, &(int){0});
    app_frame_within(app, FRAME_MS);
}

static void handle_run(App *app G_GNUC_UNUSED, Dialog *dialog, Event event)
{
    Progress *progress = &((RunDialog *)dialog)->progress;
    if (event.action == ACTION_CANCEL)
        progress->cancelled = progress->abandoned = true;
}

static void destroy_run(Dialog *dialog)
{
    RunDialog *run = (RunDialog *)dialog;
    run->progress.cancelled = true;
    if (run->running)
        pthread_join(run->thread, NULL);
    job_clear(&run->job);
    g_clear_error(&run->error);
    g_ptr_array_unref(run->warnings);
    g_ptr_array_unref(run->lines);
    g_ptr_array_unref(run->early);
    g_free(run->path);
    g_free(run);
}

bool conversion_job(Job *job, const Workspace *workspace, const char *path, GPtrArray *warnings,
                    GError **error)
{
    const Layout *layout = workspace->layout;
    *job =
        (Job){.threads = workspace->threads, .warnings = warnings, .manifest = workspace->manifest};
    return job_add_plan(job, layout, path, plan_has_several_types(layout->plan), error);
}

void conversion_start(App *app, const char *path, bool replace)
{
    Workspace *workspace = app->workspace;
    RunDialog *run = g_new0(RunDialog, 1);
    run->dialog = (Dialog){IN_RUN, draw_run, handle_run, destroy_run, poll_run};
    run->path = g_strdup(path);
    run->warnings = warnings_new();
    pthread_mutex_init(&run->lock, NULL);
    run->lines = g_ptr_array_new_with_free_func(g_free);
    run->early = warnings_new();
    run->progress.tell = tell;
    run->progress.context = run;
    run->model = workspace->layout->catalog->model;
    if (path && conversion_job(&run->job, workspace, path, run->warnings, &run->error)) {
        run->job.replace = replace;
        run->job.progress = &run->progress;
        run->job.on_open = warn_early;
        run->job.context = run;
    }
    run->started = g_get_monotonic_time();
    run->wake_descriptor = workspace->wake_descriptor;
    preview_pause(workspace->preview, true);
    run->running = !run->error && workers_start_background(&run->thread, convert, run, &run->error);
    if (!run->running)
        run->finished = true;
    app_open_dialog(app, &run->dialog);
}
