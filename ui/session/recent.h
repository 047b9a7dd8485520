/* The manifests that were last opened or written, kept under $XDG_STATE_HOME. */
#pragma once

#include <glib.h>

/* Newest first, and only those that still exist. */
GStrv recent_manifests(void);
void recent_note(const char *path);
