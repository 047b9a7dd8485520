/* Asks where to write a file, and before replacing one. */
#pragma once

#include "tui/app.h"

typedef struct Destination Destination;
struct Destination {
    const char *title; /* a constant */
    /* A new note on a path, or NULL with the reason that it cannot be written. */
    char *(*check)(App *app, const char *path, GError **error);
    /* What writing there would replace, as a new string or NULL. Without it, the path itself. */
    char *(*taken)(App *app, const char *path);
    void (*write)(App *app, const Destination *destination, const char *path, bool replace);
    void (*then)(App *app);  /* for `write` to call if it wishes; may be NULL */
    bool suggestion_is_ours; /* and so is replaced without a question */
};

void destination_ask(App *app, const Destination *destination, const char *suggestion);
