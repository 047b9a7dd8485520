/* Paths, folders and small files of saved state. Every string returned is new. */
#pragma once

#include "base/status.h"

#include <stdint.h>
#include <sys/stat.h>

/* Replaces a leading "~/" as a shell would, for paths that no shell has seen. */
char *path_expand_home(const char *path);

/* Where `path` leads when it is written in `file`. */
char *path_beside(const char *file, const char *path);

/* The reverse: what to write in `file` to lead to `path`. It is relative where the two are near
 * enough to be moved together, and absolute otherwise. */
char *path_seen_from(const char *file, const char *path);

/* Absolute, with the folder's links resolved. The last part stays, since it may name the model. */
char *path_absolute(const char *path);

/* Whether both lead to one file or folder. */
bool path_is_same(const char *one, const char *other);

/* Where the path will lead once its missing folders are made: without each such folder that a ".."
 * leaves again. Unlike the path itself, the result shows what is there now. */
char *path_skip_detours(const char *path);

/* Replaces a small file atomically, making its folder if need be. */
bool path_store(const char *path, const void *contents, size_t size, GError **error);

/* What tells one state of a file from another. It has no padding, so its bytes can be compared. */
typedef struct {
    int64_t size, seconds, nanoseconds;
} FileStamp;

/* The file's size, and when its contents were last written. */
FileStamp path_stamp_written(const struct stat *file);

/* Makes a folder's entries last through a loss of power. */
bool path_sync_folder(const char *folder, GError **error);

/* Removes what it can of a file or a folder, following no link. */
void path_remove_tree(const char *path);

/* The paths of a folder's entries, in a new array that is empty if there is no such folder. */
GPtrArray *path_list(const char *folder);
GPtrArray *path_list_newest_first(const char *folder);
void path_sort_newest_first(GPtrArray *paths);
