/* A folder that is filled under a temporary name, so that a failure loses nothing.
 *
 * A new one takes its name whole. In one that exists, the finished files replace those of the same
 * names and any earlier weights; whatever else is there stays. */
#pragma once

#include "base/status.h"

#include <stdint.h>

typedef struct Folder Folder;

/* Whether a folder of this size could be written there now. An empty one needs no `replace`. */
bool folder_check(const char *path, uint64_t size, bool replace, uint64_t *free_bytes,
                  GError **error);
/* Whether a file of this name counts as earlier weights. */
bool folder_replaces(const char *name);

Folder *folder_open(const char *path, uint64_t size, bool replace, GError **error);
/* Where to write a file of the folder for now, as a new string. The name may have one '/'. */
char *folder_file(Folder *folder, const char *name, GError **error);
/* Once every file has been named: refuses an existing folder whose other files readers would take
 * for this model's. */
bool folder_check_strays(const Folder *folder, GError **error);
bool folder_commit(Folder *folder, GError **error);
/* Removes what was not committed. */
void folder_free(Folder *folder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Folder, folder_free)
