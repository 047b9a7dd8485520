/* The rules for a folder that a model is put in.
 *
 * A new one takes its name whole. In one that exists, the finished files replace those of the same
 * names and the earlier model's own; whatever else is there stays.
 *
 * `names` are those of all of the new model's files, relative to the folder. */
#pragma once

#include "base/status.h"

/* Refuses a path that is a file. */
bool folder_check_name(const char *path, GError **error);
/* Passes a folder that is missing, or that has nothing but an entry named `ours`. */
bool folder_check_empty(const char *path, const char *ours, GError **error);

/* The paths of an earlier model's files that are not among `names`, in a new array. */
GPtrArray *folder_list_earlier(const char *path, const GPtrArray *names, bool weights_only);
bool folder_check_no_other_weights(const char *path, const GPtrArray *names, GError **error);
/* Refuses a folder with files that engines would take for the new model's, unless they go with
 * weights that are to be replaced. */
bool folder_check_strays(const char *path, const GPtrArray *names, bool replace, GError **error);
/* A new path of a safetensors file whose name starts so, and that is no model's; or NULL. */
char *folder_find_other_safetensors(const char *path, const char *prefix);

/* Moves what is in `ready` to the folder, and then removes the paths in `earlier`. Resumes a move
 * that was cut short. */
bool folder_publish(const char *path, const char *ready, const GPtrArray *earlier, bool replace,
                    GError **error);
