/* The planner's parts, and what they may ask of one another. Handlers only change state; the loop
 * in planner.c draws. */
#pragma once

#include "job/method_forecast.h"
#include "plan/config/translation.h"
#include "session/autosave.h"
#include "session/workspace.h"
#include "tui/term/draw.h"
#include "tui/widgets/number_text.h"

typedef struct App App;

typedef struct {
    const char *title;
    KeyContext context;
    /* The state is made when the screen is first shown, and again for each model. */
    void *(*create)(App *app);
    void (*destroy)(void *state);
    void (*draw)(App *app, void *state, Rect area);
    void (*handle)(App *app, void *state, Event event);
} Screen;

enum { SCREEN_COUNT = 5 };
extern const Screen screen_layers, screen_tradeoffs, screen_map, screen_settings, screen_manifest;
extern const Screen *const screens[SCREEN_COUNT];

/* Lies over the screen and takes all keys. A kind of dialog embeds this as its first member. */
typedef struct Dialog Dialog;
struct Dialog {
    KeyContext context;
    /* `area` is the screen's, and the status line below it. */
    void (*draw)(App *app, Dialog *dialog, Rect area);
    void (*handle)(App *app, Dialog *dialog, Event event);
    void (*destroy)(Dialog *dialog);
    void (*poll)(App *app, Dialog *dialog); /* before each frame; optional */
};

struct App {
    Workspace *workspace;
    int screen;
    void *states[SCREEN_COUNT];
    unsigned states_version; /* the model that they were made for */
    GPtrArray *dialogs;      /* the last one is on top */
    GPtrArray *closed;       /* dialogs that may still be running their handler */

    const Dialect *dialect; /* the form that the Manifest screen shows; NULL for our own */

    GPtrArray *source_warnings; /* from the flags and the manifest */
    char *message;              /* shown until the next key, or NULL */
    Style message_style;
    char *hint; /* shown when there is no message; set anew by each frame */

    gint64 refresh_due; /* no new measurements are taken in before then */
    bool too_small;     /* the terminal cannot hold a screen */
    bool answering;     /* a key is waiting for this frame */
    /* Set anew by each frame: the measurements that it needs, and when the next frame is due. */
    GArray *requests[PRIORITY_COUNT];
    int next_frame_ms;

    MethodForecast forecast; /* for the prompt that converts, while it is open */
    Autosave autosave;
    char *exit_message; /* printed after the terminal is restored, or NULL */
    GPtrArray *card;    /* likewise: the model card's table, after a run of several types */
    bool quitting;
};

void app_say(App *app, Style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
void app_hint(App *app, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Shows the whole message, however long. */
void app_fail(App *app, const GError *error);

/* Changes the plan as a step that can be undone, and says so; or shows why not. */
bool app_change(App *app, const Plan *plan, const char *format, ...) G_GNUC_PRINTF(3, 4);

Dialog *app_top_dialog(const App *app); /* or NULL */
void app_open_dialog(App *app, Dialog *dialog);
void app_close_dialog(App *app, Dialog *dialog);

/* While drawing. */
void app_request(App *app, Priority priority, size_t tensor, TypeSlot slot);
void app_request_all(App *app, Priority priority, GArray *requests); /* in place of any others */
void app_frame_within(App *app, int milliseconds);

/* All that is wrong with the model and the plan, in a new array. */
GPtrArray *app_warnings(const App *app);
