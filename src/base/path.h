/* Paths that one file holds about another. Each function returns a new string. */
#pragma once

/* Replaces a leading "~/" as a shell would, for paths that no shell has seen. */
char *path_expand_home(const char *path);

/* Where `path` leads when it is written in `file`. */
char *path_beside(const char *file, const char *path);

/* The reverse: what to write in `file` to lead to `path`. It is relative where the two are near
 * enough to be moved together, and absolute otherwise. */
char *path_seen_from(const char *file, const char *path);

/* Absolute, with the folder's links resolved. The last part stays, since it may name the model. */
char *path_absolute(const char *path);
