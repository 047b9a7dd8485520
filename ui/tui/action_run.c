/* Converting from inside the planner: the path, the progress and the result. */
#include "base/workers.h"
#include "job/job.h"
#include "tui/actions.h"
#include "tui/destination.h"
#include "tui/dialogs.h"

enum { RUN_WIDTH = 64, FRAME_MS = 100 };

/* No key reaches the plan while this dialog is open, so the job can borrow the layout. */
typedef struct {
    Dialog dialog;
    Job job;
    char *path;
    Progress progress;
    gint64 started;
    int wake_descriptor;
    pthread_t thread;
    bool running; /* the thread has to be joined */
    atomic_bool finished;
    GError *error;
} Run;

static double seconds_of(const Run *run)
{
    return (double)(g_get_monotonic_time() - run->started) / G_USEC_PER_SEC;
}

static void *convert(void *argument)
{
    Run *run = argument;
    job_run(&run->job, &run->error);
    run->finished = true;
    workers_wake(run->wake_descriptor);
    return NULL;
}

static void show_result(App *app, const Run *run)
{
    const Layout *layout = run->job.layout;
    g_autofree char *command = job_next_command(layout, run->path);
    Page *page = page_new();
    page_add(page, STYLE_PLAIN, "Wrote %s", run->path);
    page_add(page, STYLE_PLAIN, "%s, %.2f bits per weight, in %s", text_bytes(layout->bytes).text,
             layout_bits_per_weight(layout), text_duration(seconds_of(run)).text);
    page_add(page, STYLE_PLAIN, "%s", "");
    page_add(page, STYLE_PLAIN, "Try it:");
    page_add_led(page, "  ", STYLE_KEY, command);
    dialog_page(app, "Done", page);
    g_free(app->farewell);
    app->farewell = g_strdup_printf("Wrote %s. Try it: %s", run->path, command);
}

static void poll_run(App *app, Dialog *dialog)
{
    Run *run = (Run *)dialog;
    if (!run->finished)
        return;
    app_close_dialog(app, dialog);
    preview_pause(app->workspace->preview, app->workspace->paused);
    if (!run->error)
        show_result(app, run);
    else if (status_is(run->error, STATUS_CANCELLED))
        app_say(app, STYLE_WARNING, "Cancelled; nothing was written");
    else
        app_fail(app, run->error);
}

static void draw_run(App *app, Dialog *dialog, Rect area)
{
    Run *run = (Run *)dialog;
    Pace pace = progress_pace(&run->progress, seconds_of(run));
    Rect inside = draw_box(area, RUN_WIDTH, 4, "Converting");
    Pen pen = pen_at(inside, 0);
    pen_tail(&pen, STYLE_PLAIN, inside.width, run->path);

    pen = pen_at(inside, 2);
    int width = inside.width - 5, filled = (int)(pace.share * width);
    pen_repeat(&pen, STYLE_ACCENT, "█", filled);
    pen_repeat(&pen, STYLE_DIM, "░", width - filled);
    pen_format(&pen, STYLE_STRONG, " %3d%%", (int)(100 * pace.share));

    pen = pen_at(inside, 3);
    if (run->progress.cancelled)
        pen_text(&pen, STYLE_WARNING, "Cancelling…");
    else if (pace.share >= 1)
        pen_text(&pen, STYLE_PLAIN, "Waiting for the disk…");
    else if (pace.share > 0)
        pen_format(&pen, STYLE_PLAIN, "%s weights/s   %s left",
                   text_count((uint64_t)pace.rate).text, text_duration(pace.seconds_left).text);
    app_frame_within(app, FRAME_MS);
}

static void handle_run(App *app G_GNUC_UNUSED, Dialog *dialog, Event event)
{
    if (event.action == ACTION_CANCEL)
        ((Run *)dialog)->progress.cancelled = true;
}

static void destroy_run(Dialog *dialog)
{
    Run *run = (Run *)dialog;
    run->progress.cancelled = true;
    if (run->running)
        pthread_join(run->thread, NULL);
    g_clear_error(&run->error);
    g_free(run->path);
    g_free(run);
}

static void start(App *app, const Destination *destination G_GNUC_UNUSED, const char *path,
                  bool replace)
{
    Workspace *workspace = app->workspace;
    Run *run = g_new0(Run, 1);
    run->dialog = (Dialog){IN_RUN, draw_run, handle_run, destroy_run, poll_run};
    run->path = g_strdup(path);
    run->job = (Job){.layout = workspace->layout,
                     .manifest = workspace->manifest,
                     .output = run->path,
                     .replace = replace,
                     .threads = workspace->threads,
                     .progress = &run->progress};
    run->started = g_get_monotonic_time();
    run->wake_descriptor = workspace->wake_descriptor;
    preview_pause(workspace->preview, true);
    run->running = workers_start_background(&run->thread, convert, run, &run->error);
    if (!run->running)
        run->finished = true;
    app_open_dialog(app, &run->dialog);
}

static char *check_path(App *app, const char *path, GError **error)
{
    const Layout *layout = app->workspace->layout;
    uint64_t free_bytes = 0;
    if (!job_check_output(layout, app->workspace->manifest, path, &free_bytes, error))
        return NULL;
    g_auto(GStrv) readers = layout_reader_names(layout);
    g_autofree char *list = g_strjoinv(", ", readers);
    return g_strdup_printf("It needs %s, and the disk has %s free. The %s loads in %s.",
                           text_bytes(layout->bytes).text, text_bytes(free_bytes).text,
                           job_writes_folder(layout, path) ? "folder" : "file", list);
}

static void ask_for_path(App *app)
{
    g_autofree char *path = layout_output(app->workspace->layout);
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
