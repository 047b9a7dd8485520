/* What the file picker lists: models and plans in a folder, recent plans and the hub's cache. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    char *label;
    char *path;
    const char *kind; /* "recent plan", "model", "folder"... */
    bool opens;       /* false for a folder that is only browsed */
} SourceEntry;

/* A new array of SourceEntry, for a path being typed: what its folder holds and, until it names a
 * folder, recent plans, the Hugging Face cache and the demo. Only labels that hold the typed name
 * are listed, an exact match first. */
GArray *sources_find(const char *typed);

/* The sorted names in the folder that a path being typed leads to, those of folders ending in '/'.
 * `typed_name` is set to the part of the path after its last '/'. */
GPtrArray *folder_names(const char *path, const char **typed_name);

/* Adds a manifest that was opened or written to the recent plans, under $XDG_STATE_HOME. */
void recent_note(const char *path);
