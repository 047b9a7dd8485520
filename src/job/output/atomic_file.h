/* The rules for a file that is written: it takes its name only when it is complete, so that a
 * failure loses nothing. */
#pragma once

#include "base/status.h"

#include <stdint.h>

/* Whether the path could become a file. */
bool output_check_name(const char *path, bool replace, GError **error);
/* Whether a folder has room for it; `path` is for messages, and `free_bytes` is optional. */
bool output_check_room(const char *path, const char *folder, uint64_t size, uint64_t *free_bytes,
                       GError **error);
/* Checks the name and the room. */
bool output_check(const char *path, uint64_t size, bool replace, uint64_t *free_bytes,
                  GError **error);

/* A link stays, and the file that it leads to is replaced, on its own disk. A new string. */
char *output_target(const char *path);

/* Gives a complete file the path's name, and the permissions of what it replaces. */
bool output_publish(const char *complete, const char *path, bool replace, GError **error);

/* Removes a file of the model that an output has replaced, if it is still there. */
bool output_remove_earlier(const char *path, GError **error);

/* Writes a small file under a temporary name, and publishes it. */
bool output_store(const char *path, const void *bytes, size_t size, bool replace, GError **error);
