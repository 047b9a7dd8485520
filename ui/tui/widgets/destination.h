/* Asks where to write a file, and before replacing one. */
#pragma once

#include "tui/app.h"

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
