/* Finds what the file picker offers. */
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
