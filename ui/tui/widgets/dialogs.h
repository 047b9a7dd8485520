/* The general dialogs. Each copies the texts that it is given, and closes before it calls back. */
#pragma once

#include "tui/app.h"
#include "tui/widgets/page.h"

/* A callback's argument, and what frees it with the dialog (or NULL). */
typedef struct {
    void *data;
    GDestroyNotify destroy;
} Closure;

static inline void closure_clear(Closure *closure)
{
    if (closure->destroy)
        closure->destroy(closure->data);
}

/* Text to read. Takes the page. */
void dialog_page(App *app, const char *title, Page *page);

/* The answers are the actions that the table of keys binds in the context. */
typedef void AnswerCallback(App *app, Action answer, void *data);
void dialog_question(App *app, KeyContext context, const char *title, const char *question,
                     AnswerCallback *answered, Closure closure);

typedef struct {
    const char *title;
    int count, cursor;
    int width;
    void (*draw_heading)(Pen *pen); /* or NULL */
    void (*draw_row)(App *app, Pen *pen, int row, void *data);
    void (*chosen)(App *app, int row, void *data);
    Closure closure;
} Menu;
void dialog_menu(App *app, const Menu *menu);

typedef struct {
    const char *title;
    const char *suggestion;
    const char *note; /* below the field, or NULL */
    bool is_path;     /* it is then completed by Tab, and may start with ~ */
    /* Optional: a new note for the text so far. Enter checks it once more, and
     * NULL with an error keeps it from accepting. */
    char *(*check)(App *app, const char *text, void *data, GError **error);
    void (*accepted)(App *app, const char *text, void *data);
    Closure closure;
} Prompt;
void dialog_prompt(App *app, const Prompt *prompt);

/* A prompt on the status line, for text that takes effect as it is typed. `changed` gets NULL if
 * it is cancelled, and returns whether the text finds anything. */
typedef bool ChangeCallback(App *app, const char *text, void *data);
void dialog_live_prompt(App *app, const char *label, const char *text, ChangeCallback *changed,
                        void *data);

/* Asks where to write a file, and asks again before replacing one. */
typedef struct Destination Destination;
struct Destination {
    const char *title; /* a constant */
    /* A new note on a path, or NULL with the reason that it cannot be written. It adds to `taken`
     * each path that writing there would replace, as a new string. */
    char *(*check)(App *app, const char *path, GPtrArray *taken, GError **error);
    void (*write)(App *app, const Destination *destination, const char *path, bool replace);
    void (*then)(App *app);  /* for `write` to call after success; may be NULL */
    bool suggestion_is_ours; /* the plan's own file, which is replaced without a question */
};

void destination_ask(App *app, const Destination *destination, const char *suggestion);
