/* Converting from inside the planner: the path, the progress and the result. */
#include "base/workers.h"
#include "job/series.h"
#include "model/hub/fetch.h"
#include "tui/actions.h"
#include "tui/destination.h"
#include "tui/dialogs.h"
#include "tui/waiting.h"

enum { RUN_WIDTH = 64, FRAME_MS = 100 };

/* No key reaches the plan while this dialog is open, so the job can borrow the layout. */
typedef struct {
    Dialog dialog;
    const Model *model;
    Series *series; /* NULL where the model is only downloaded */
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
} Run;

static double seconds_of(const Run *run)
{
    return (double)(g_get_monotonic_time() - run->started) / G_USEC_PER_SEC;
}

static void tell(const char *line, void *context)
{
    Run *run = context;
    pthread_mutex_lock(&run->lock);
    g_ptr_array_add(run->lines, g_strdup(line));
    pthread_mutex_unlock(&run->lock);
}

static void warn_early(void *context)
{
    Run *run = context;
    pthread_mutex_lock(&run->lock);
    warnings_copy(run->early, run->warnings);
    pthread_mutex_unlock(&run->lock);
}

static void *convert(void *argument)
{
    Run *run = argument;
    if (run->series)
        job_run_together(run->series->jobs, run->series->count, &run->error);
    else
        model_fetch(run->model, &run->progress, &run->error);
    run->finished = true;
    workers_wake(run->wake_descriptor);
    return NULL;
}

/* A Markdown table is too wide for a dialog, and cannot be copied out of one. */
static void show_series(App *app, Page *page, const Run *run)
{
    const Series *series = run->series;
    page_add(page, STYLE_PLAIN, "Wrote %zu models in %s", series->count,
             text_duration(seconds_of(run)).text);
    for (const Job *job = series->jobs; job < series->jobs + series->count; job++) {
        const Layout *layout = job->layout;
        g_autofree char *file = job_output_file(layout, job->output, 0);
        g_autofree char *name = g_path_get_basename(file);
        page_add(page, STYLE_PLAIN, "%s", name);
        page_add_led(page, "  ", STYLE_DIM,
                     text_short("%s, %.2f bits per weight, error %s",
                                text_bytes(layout->bytes).text, layout_bits_per_weight(layout),
                                nmse_text(stats_mean_nmse(job->stats, layout->count)).text)
                         .text);
    }
    page_add(page, STYLE_PLAIN, "Their table for a model card is printed when you quit.");
    g_clear_pointer(&app->card, g_ptr_array_unref);
    app->card = series_card(series);
}

static void show_result(App *app, const Run *run)
{
    const Job *job = run->series->jobs;
    const Layout *layout = job->layout;
    g_autofree char *file = job_output_file(layout, job->output, 0);
    g_autofree char *command = job_next_command(layout, job->output);
    Page *page = page_new();
    if (run->series->count > 1) {
        show_series(app, page, run);
    } else {
        page_add(page, STYLE_PLAIN, "Wrote %s", file);
        page_add(page, STYLE_PLAIN, "%s, %.2f bits per weight, in %s",
                 text_bytes(layout->bytes).text, layout_bits_per_weight(layout),
                 text_duration(seconds_of(run)).text);
    }
    if (job->receipt->reused_tensors > 0)
        page_add(page, STYLE_PLAIN, "Copied %zu of %zu tensors from %s",
                 job->receipt->reused_tensors, layout->count,
                 plan_text(layout->plan, OPTION_REUSE));
    for (guint i = 0; i < run->warnings->len; i++)
        page_add(page, STYLE_WARNING, "%s", (char *)run->warnings->pdata[i]);
    for (guint i = 0; plan_says(layout->plan, OPTION_KEEP_TEMP, "true") && i < run->lines->len; i++)
        page_add(page, STYLE_DIM, "%s", (char *)run->lines->pdata[i]);
    page_add(page, STYLE_PLAIN, "%s", "");
    page_add(page, STYLE_PLAIN, "Try it:");
    page_add_led(page, "  ", STYLE_KEY, command);
    dialog_page(app, "Done", page);
    g_free(app->farewell);
    app->farewell = g_strdup_printf("Wrote %s. Try it: %s", file, command);
}

static void poll_run(App *app, Dialog *dialog)
{
    Run *run = (Run *)dialog;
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
    Run *run = (Run *)dialog;
    bool downloading = run->progress.downloading || !run->path;
    const char *stage = run->progress.stage;
    g_autoptr(Page) told = page_new();
    pthread_mutex_lock(&run->lock);
    for (guint i = 0; i < run->lines->len; i++)
        page_add(told, STYLE_DIM, "%s", (char *)run->lines->pdata[i]);
    for (guint i = 0; i < run->early->len; i++)
        page_add(told, STYLE_WARNING, "%s", (char *)run->early->pdata[i]);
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
    Progress *progress = &((Run *)dialog)->progress;
    if (event.action == ACTION_CANCEL)
        progress->cancelled = progress->abandoned = true;
}

static void destroy_run(Dialog *dialog)
{
    Run *run = (Run *)dialog;
    run->progress.cancelled = true;
    if (run->running)
        pthread_join(run->thread, NULL);
    series_free(run->series);
    g_clear_error(&run->error);
    g_ptr_array_unref(run->warnings);
    g_ptr_array_unref(run->lines);
    g_ptr_array_unref(run->early);
    g_free(run->path);
    g_free(run);
}

static Series *series_at(const App *app, const char *path, GPtrArray *warnings, GError **error)
{
    const Workspace *workspace = app->workspace;
    Job first = {.layout = workspace->layout,
                 .manifest = workspace->manifest,
                 .output = path,
                 .threads = workspace->threads,
                 .warnings = warnings};
    return series_new(&first, series_is_wanted(workspace->layout->plan), error);
}

static void start(App *app, const Destination *destination G_GNUC_UNUSED, const char *path,
                  bool replace)
{
    Workspace *workspace = app->workspace;
    Run *run = g_new0(Run, 1);
    run->dialog = (Dialog){IN_RUN, draw_run, handle_run, destroy_run, poll_run};
    run->path = g_strdup(path);
    run->warnings = warnings_new();
    pthread_mutex_init(&run->lock, NULL);
    run->lines = g_ptr_array_new_with_free_func(g_free);
    run->early = warnings_new();
    run->progress.tell = tell;
    run->progress.context = run;
    run->model = workspace->layout->catalog->model;
    run->series = path ? series_at(app, path, run->warnings, &run->error) : NULL;
    for (size_t i = 0; run->series && i < run->series->count; i++) {
        run->series->jobs[i].replace = replace;
        run->series->jobs[i].progress = &run->progress;
        run->series->jobs[i].outset = (Outset){warn_early, run};
    }
    run->started = g_get_monotonic_time();
    run->wake_descriptor = workspace->wake_descriptor;
    preview_pause(workspace->preview, true);
    run->running = !run->error && workers_start_background(&run->thread, convert, run, &run->error);
    if (!run->running)
        run->finished = true;
    app_open_dialog(app, &run->dialog);
}

static char *check_path(App *app, const char *path, char **taken, GError **error)
{
    const Layout *layout = app->workspace->layout;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(Series) series = series_at(app, path, warnings, error);
    if (!series)
        return NULL;
    uint64_t bytes = 0, free_bytes = 0;
    for (const Job *job = series->jobs; job < series->jobs + series->count; job++) {
        if (!job_check_output(job->layout, job->manifest, job->output, &free_bytes, error))
            return NULL;
        bytes += job->layout->bytes;
        if (!*taken && job_output_is_taken(job->layout, job->output))
            *taken = job_output_file(job->layout, job->output, 0);
    }
    g_auto(GStrv) readers = layout_reader_names(layout);
    g_autofree char *list = g_strjoinv(", ", readers);
    uint64_t download = app->workspace->download_bytes;
    ShortText first = text_short("It %s %s from the hub. ",
                                 layout_streams(layout) ? "streams" : "first downloads",
                                 text_bytes(download).text);
    return g_strdup_printf("%sIt needs %s, and the disk has %s free. The %s loads in %s.",
                           download > 0 ? first.text : "", text_bytes(bytes).text,
                           text_bytes(free_bytes).text,
                           job_writes_folder(layout, path) ? "folder" : "file", list);
}

static void ask_for_path(App *app)
{
    const Layout *layout = app->workspace->layout;
    g_autofree char *path =
        (series_is_wanted(layout->plan) ? layout_output_pattern : layout_output)(layout);
    destination_ask(app, &(Destination){.title = "Convert to", .check = check_path, .write = start},
                    path);
}

static void answer_try(App *app, Action answer, void *data G_GNUC_UNUSED)
{
    if (answer == ACTION_ACCEPT)
        ask_for_path(app);
}

static void answer_plainly(App *app, Action answer, void *data G_GNUC_UNUSED)
{
    g_autoptr(Plan) plan = plan_copy(workspace_plan(app->workspace));
    plan_put(plan, OPTION_METHOD, "rtn", ORIGIN_PLANNER);
    if (answer == ACTION_ACCEPT && app_change(app, plan, "Set method to rtn"))
        actions_run(app);
}

static void answer_download(App *app, Action answer, void *data G_GNUC_UNUSED)
{
    if (answer == ACTION_ACCEPT)
        start(app, NULL, NULL, false);
}

void actions_run(App *app)
{
    const Layout *layout = app->workspace->layout;
    if (layout->refusal) {
        g_autofree char *question = g_strdup_printf(
            "The %s method cannot run here. Round plainly instead, to the same size?",
            plan_text(layout->plan, OPTION_METHOD));
        dialog_question(app, IN_QUESTION, "The method is not available", question, answer_plainly,
                        (Closure){0});
        return;
    }
    bool by_sensitivity = workspace_awaited(app->workspace) == app->workspace->by_sensitivity;
    if ((by_sensitivity || layout->unmeasured->len > 0) &&
        preview_is_sparing(app->workspace->preview)) {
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
