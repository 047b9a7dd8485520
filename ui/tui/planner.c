/* The planner's loop: wait, handle, draw. */
#include "tui/planner.h"

#include "tui/actions.h"
#include "tui/chrome.h"
#include "tui/state.h"
#include "tui/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum {
    LEAST_WIDTH = 60,
    LEAST_HEIGHT = 16,
    FIGURES_INTERVAL_MS = 60, /* between frames that only bring new figures */
    DRAFT_DELAY_MS = 1000,
    LONGEST_BURST_MS = 30 /* of typed-ahead keys without a frame */
};

typedef struct {
    App app;
    gint64 figures_due;
    gint64 draft_due; /* 0 when the draft is up to date */
    unsigned drafted_version;
} Loop;

static gint64 now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

static Dialog *top_dialog(const App *app)
{
    return app->dialogs->len ? app->dialogs->pdata[app->dialogs->len - 1] : NULL;
}

static Context context_of(const App *app)
{
    return top_dialog(app) ? top_dialog(app)->context : screens[app->screen]->context;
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
    chrome_draw_header(app, rect_take_top(&area, app->workspace->layout ? HEADER_HEIGHT : 1));
    Rect key_bar = rect_take_bottom(&area, 1), dialog_area = area;
    Rect status = rect_take_bottom(&area, 1);
    theme_mute(top_dialog(app) && context_of(app) != IN_LIVE_PROMPT);
    if (app->workspace->layout)
        screens[app->screen]->draw(app, screen_state(app), area);
    theme_mute(false);
    if (top_dialog(app))
        g_clear_pointer(&app->hint, g_free);
    chrome_draw_status(app, status);
    if (top_dialog(app)) {
        draw_target(all, ACTION_NONE, 0);
        top_dialog(app)->draw(app, top_dialog(app), dialog_area);
    }
    chrome_draw_keys(context_of(app), key_bar);
}

static void draw(App *app)
{
    app->next_frame_ms = -1;
    g_clear_pointer(&app->hint, g_free);
    Rect all = draw_begin();
    if (all.width >= LEAST_WIDTH && all.height >= LEAST_HEIGHT)
        draw_parts(app, all);
    else
        draw_paragraph(
            all, STYLE_PLAIN,
            text_short("The planner needs a terminal of at least %d×%d.", LEAST_WIDTH, LEAST_HEIGHT)
                .text);
    draw_end();
    app->answering = false;

    static const Lane frame_lanes[] = {LANE_HISTOGRAMS, LANE_IN_VIEW, LANE_NEARBY, LANE_CHOICES,
                                       LANE_IN_VIEW_EXACT};
    for (size_t i = 0; app->workspace->preview && i < G_N_ELEMENTS(frame_lanes); i++) {
        g_autoptr(GArray) wishes = g_steal_pointer(&app->wishes[frame_lanes[i]]);
        preview_wish(app->workspace->preview, frame_lanes[i], wishes);
    }
}

static void handle(App *app, Event event)
{
    if (event.action == ACTION_NONE)
        return;
    app->answering = true;
    g_clear_pointer(&app->message, g_free);
    if (event.action == ACTION_REPAINT)
        draw_repaint();
    else if (top_dialog(app))
        top_dialog(app)->handle(app, top_dialog(app), event);
    else if (!actions_handle(app, event))
        screens[app->screen]->handle(app, screen_state(app), event);
    g_ptr_array_set_size(app->closed, 0);
}

static void discard_draft(App *app)
{
    if (app->draft)
        unlink(app->draft);
    g_clear_pointer(&app->draft, g_free);
}

static void write_draft(App *app)
{
    const Plan *plan = workspace_plan(app->workspace);
    g_autofree char *path = state_draft_path(plan);
    g_autoptr(GError) error = NULL;
    if (!state_write_draft(plan, path, &error)) {
        app_say(app, STYLE_WARNING, "The plan would not survive a hang-up: %s", error->message);
        return;
    }
    if (g_strcmp0(path, app->draft) != 0)
        discard_draft(app);
    g_free(app->draft);
    app->draft = g_steal_pointer(&path);
}

/* The draft trails the plan a little, so that the disk never holds up a key. */
static void keep_draft(Loop *loop)
{
    App *app = &loop->app;
    if (!workspace_is_modified(app->workspace)) {
        discard_draft(app);
        loop->draft_due = 0;
    } else if (loop->drafted_version != app->workspace->plan_version) {
        loop->draft_due = now_ms() + DRAFT_DELAY_MS;
    } else if (loop->draft_due && now_ms() >= loop->draft_due) {
        write_draft(app);
        loop->draft_due = 0;
    }
    loop->drafted_version = app->workspace->plan_version;
}

static void turn(Loop *loop)
{
    App *app = &loop->app;
    bool figures_wait = app->answering || now_ms() < loop->figures_due;
    if (!figures_wait && workspace_refresh(app->workspace))
        loop->figures_due = now_ms() + FIGURES_INTERVAL_MS;
    if (top_dialog(app) && top_dialog(app)->poll)
        top_dialog(app)->poll(app, top_dialog(app));
    g_ptr_array_set_size(app->closed, 0);
    keep_draft(loop);
    draw(app);

    if (figures_wait)
        app_frame_within(app, (int)MAX(loop->figures_due - now_ms(), 0));
    if (loop->draft_due)
        app_frame_within(app, (int)MAX(loop->draft_due - now_ms(), 0));

    /* Curses may hold keys that it has read ahead, which no wait would notice. */
    Event event;
    bool has_event = terminal_read(context_of(app), &event);
    if (!has_event) {
        terminal_wait(app->next_frame_ms);
        has_event = terminal_read(context_of(app), &event);
    }
    for (gint64 limit = now_ms() + LONGEST_BURST_MS; has_event;) {
        handle(app, event);
        has_event = !app->quitting && now_ms() < limit && terminal_read(context_of(app), &event);
    }
}

static void destroy_dialog(void *dialog)
{
    ((Dialog *)dialog)->destroy(dialog);
}

static void finish(App *app)
{
    int ending = terminal_signal();
    if (ending && workspace_is_modified(app->workspace))
        write_draft(app);
    else
        discard_draft(app);
    /* A conversion stops here, before what it reads is freed. */
    g_ptr_array_unref(app->dialogs);
    g_ptr_array_unref(app->closed);
    destroy_states(app);
    workspace_free(app->workspace);
    terminal_close();

    if (app->draft) {
        g_free(app->farewell);
        app->farewell = g_strdup_printf(
            "The unsaved plan is in %s; opening the model again offers it.", app->draft);
    }
    if (app->farewell) {
        g_autofree char *safe = text_printable(app->farewell);
        puts(safe);
    }
    g_ptr_array_unref(app->source_warnings);
    g_free(app->message);
    g_free(app->hint);
    g_free(app->draft);
    g_free(app->farewell);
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
    Loop loop = {.app = {
                     .workspace = workspace_new(threads, terminal_wake_descriptor()),
                     .dialogs = g_ptr_array_new_with_free_func(destroy_dialog),
                     .closed = g_ptr_array_new_with_free_func(destroy_dialog),
                     .source_warnings = warnings_new(),
                 }};
    App *app = &loop.app;
    bool opened = true;
    if (manifest || plan_text(plan, OPTION_MODEL))
        opened = actions_open(app, plan, manifest, warnings, error);
    else
        actions_pick_source(app, plan);
    while (opened && !app->quitting && !terminal_signal())
        turn(&loop);
    finish(app);
    return opened;
}
