/* A file that is written under a temporary name and takes its own only when it is complete, so
 * that a failure loses nothing. */
#pragma once

#include "base/status.h"

#include <stdint.h>

typedef struct Output Output;

/* Whether a file of this size could be written there now. `free_bytes` is optional. */
bool output_check(const char *path, uint64_t size, bool replace, uint64_t *free_bytes,
                  GError **error);

/* The same for the room in a folder; `path` is for messages. */
bool output_check_room(const char *path, const char *folder, uint64_t size, uint64_t *free_bytes,
                       GError **error);

/* Checks, then creates the file, full of zeros. */
Output *output_open(const char *path, uint64_t size, bool replace, GError **error);
/* Safe on any thread. */
bool output_write(Output *output, uint64_t offset, const void *bytes, size_t size, GError **error);
/* Syncs the file and gives it its name. */
bool output_commit(Output *output, GError **error);
/* All of that, for a small file. */
bool output_store(const char *path, const void *bytes, size_t size, bool replace, GError **error);
/* Removes the file, unless it was committed. */
void output_free(Output *output);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Output, output_free)
