/* The planner's loop: wait, handle, draw. */
#include "tui/planner.h"

#include "tui/actions/actions.h"
#include "tui/screens/chrome.h"
#include "tui/term/terminal.h"
#include "tui/widgets/waiting.h"

#include <signal.h>
#include <stdio.h>

enum {
    MIN_WIDTH = 60,
    MIN_HEIGHT = 16,
    REFRESH_INTERVAL_MS = 60, /* between frames that only bring new measurements */
    LONGEST_BURST_MS = 30     /* of typed-ahead keys without a frame */
};

static gint64 now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

static KeyContext context_of(const App *app)
{
    return app_top_dialog(app) ? app_top_dialog(app)->context : screens[app->screen]->context;
}

static void destroy_states(App *app)
{
    for (int i = 0; i < SCREEN_COUNT; i++)
        if (app->states[i])
            screens[i]->destroy(g_steal_pointer(&app->states[i]));
}

static void *screen_state(App *app)
{
    if (app->states_version != app->workspace->model_version)
        destroy_states(app);
    app->states_version = app->workspace->model_version;
    if (!app->states[app->screen])
        app->states[app->screen] = screens[app->screen]->create(app);
    return app->states[app->screen];
}

static void draw_parts(App *app, Rect all)
{
    Rect area = all;
    chrome_draw_header(app, rect_take_top(&area, chrome_header_height(app->workspace, all)));
    Rect key_bar = rect_take_bottom(&area, 1), dialog_area = area;
    Rect status = rect_take_bottom(&area, 1);
    theme_mute(app_top_dialog(app) && context_of(app) != IN_LIVE_PROMPT);
    if (app->workspace->layout)
        screens[app->screen]->draw(app, screen_state(app), area);
    theme_mute(false);
    if (app_top_dialog(app))
        g_clear_pointer(&app->hint, g_free);
    chrome_draw_status(app, status);
    if (app_top_dialog(app)) {
        draw_target(all, ACTION_NONE, 0);
        app_top_dialog(app)->draw(app, app_top_dialog(app), dialog_area);
    }
    chrome_draw_keys(app->workspace, context_of(app), key_bar);
}

static void draw(App *app)
{
    app->next_frame_ms = -1;
    g_clear_pointer(&app->hint, g_free);
    Rect all = draw_begin();
    app->too_small = all.width < MIN_WIDTH || all.height < MIN_HEIGHT;
    ShortText notice =
        text_short("The planner needs a terminal of at least %d×%d.", MIN_WIDTH, MIN_HEIGHT);
    if (!app->too_small)
        draw_parts(app, all);
    else if (context_of(app) == IN_UNSAVED)
        app_top_dialog(app)->draw(app, app_top_dialog(app), all);
    else
        draw_paragraph(all, STYLE_PLAIN, notice.text);
    draw_end();
    app->answering = false;

    static const Priority frame_priorities[] = {PRIORITY_HISTOGRAMS, PRIORITY_IN_VIEW,
                                                PRIORITY_NEARBY, PRIORITY_CHOICES,
                                                PRIORITY_IN_VIEW_EXACT};
    for (size_t i = 0; app->workspace->preview && i < G_N_ELEMENTS(frame_priorities); i++) {
        g_autoptr(GArray) requests = g_steal_pointer(&app->requests[frame_priorities[i]]);
        preview_request(app->workspace->preview, frame_priorities[i], requests);
    }
}

static void handle(App *app, Event event)
{
    /* Where the screen cannot be seen, keys can only lead out. */
    bool leads_out = event.action == ACTION_QUIT || event.action == ACTION_CANCEL ||
                     context_of(app) == IN_UNSAVED;
    if (event.action == ACTION_NONE || (app->too_small && !leads_out))
        return;
    app->answering = true;
    g_clear_pointer(&app->message, g_free);
    if (event.action == ACTION_REPAINT)
        draw_repaint();
    else if (app_top_dialog(app))
        app_top_dialog(app)->handle(app, app_top_dialog(app), event);
    else if (!actions_handle(app, event))
        screens[app->screen]->handle(app, screen_state(app), event);
    g_ptr_array_set_size(app->closed, 0);
}

static void keep_autosave(App *app, int *wait)
{
    g_autoptr(GError) error = NULL;
    if (!autosave_follow(&app->autosave, app->workspace, wait, &error))
        app_say(app, STYLE_WARNING, "The plan would not survive a crash: %s", error->message);
}

/* One pass of the loop: takes in the background work's results, draws, then waits for keys and
 * handles them. A frame that answers a key takes in no measurements, so that it comes at once. */
static void run_frame(App *app)
{
    waiting_reset();
    bool refresh_waits = app->answering || now_ms() < app->refresh_due;
    if (!refresh_waits && workspace_refresh(app->workspace))
        app->refresh_due = now_ms() + REFRESH_INTERVAL_MS;
    actions_follow_kld(app);
    actions_follow_costs(app);
    if (app_top_dialog(app) && app_top_dialog(app)->poll)
        app_top_dialog(app)->poll(app, app_top_dialog(app));
    g_ptr_array_set_size(app->closed, 0);
    int autosave_wait;
    keep_autosave(app, &autosave_wait);
    draw(app);

    if (refresh_waits)
        app_frame_within(app, (int)MAX(app->refresh_due - now_ms(), 0));
    if (autosave_wait >= 0)
        app_frame_within(app, autosave_wait);

    /* Curses may hold keys that it has read ahead, which no wait would notice. */
    Event event;
    bool has_event = keyboard_read(context_of(app), &event);
    if (!has_event) {
        terminal_wait(app->next_frame_ms);
        has_event = keyboard_read(context_of(app), &event);
    }
    for (gint64 limit = now_ms() + LONGEST_BURST_MS; has_event;) {
        handle(app, event);
        has_event = !app->quitting && now_ms() < limit && keyboard_read(context_of(app), &event);
    }
}

static void destroy_dialog(void *dialog)
{
    ((Dialog *)dialog)->destroy(dialog);
}

static void rescue_plan(App *app)
{
    g_autoptr(GError) error = NULL;
    g_free(app->exit_message);
    if (autosave_write(&app->autosave, app->workspace, &error))
        app->exit_message =
            g_strdup_printf("The unsaved plan is in %s; opening the model again offers it.",
                            app->autosave.file->path);
    else
        app->exit_message =
            g_strdup_printf("The unsaved plan could not be kept: %s", error->message);
}

static void finish(App *app)
{
    int ending = terminal_signal();
    if (ending && workspace_is_modified(app->workspace))
        rescue_plan(app);
    else
        autosave_discard(&app->autosave);
    /* A conversion stops here, before what it reads is freed. */
    g_ptr_array_unref(app->dialogs);
    g_ptr_array_unref(app->closed);
    destroy_states(app);
    workspace_free(app->workspace);
    terminal_close();

    for (guint i = 0; app->card && i < app->card->len; i++)
        puts(app->card->pdata[i]); /* already escaped */
    if (app->card)
        putchar('\n');
    g_clear_pointer(&app->card, g_ptr_array_unref);
    if (app->exit_message) {
        g_autofree char *safe = text_printable(app->exit_message);
        puts(safe);
    }
    g_ptr_array_unref(app->source_warnings);
    g_free(app->message);
    g_free(app->hint);
    autosave_release(&app->autosave);
    g_free(app->exit_message);
    if (ending) {
        fflush(stdout);
        raise(ending);
    }
}

bool planner_run(const Plan *plan, const char *manifest, const GPtrArray *warnings,
                 unsigned threads, GError **error)
{
    if (!terminal_open(error))
        return false;
    App *app = &(App){
        .workspace = workspace_new(threads, terminal_wake_descriptor()),
        .dialogs = g_ptr_array_new_with_free_func(destroy_dialog),
        .closed = g_ptr_array_new_with_free_func(destroy_dialog),
        .source_warnings = warnings_new(),
    };
    bool opened = true;
    waiting_reset();
    if (manifest || plan_text(plan, OPTION_MODEL))
        opened = actions_open(app, plan, manifest, warnings, error);
    else
        actions_pick_source(app, plan);
    while (opened && !app->quitting && !terminal_signal())
        run_frame(app);
    waiting_stop();
    finish(app);
    return opened;
}
