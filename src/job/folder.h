/* The rules for a folder that a model is put in.
 *
 * A new one takes its name whole. In one that exists, the finished files replace those of the same
 * names and any earlier weights; whatever else is there stays. */
#pragma once

#include "base/status.h"

/* Whether a file of this name counts as weights. */
bool folder_replaces(const char *name);

/* Refuses a path that is a file. */
bool folder_check_name(const char *path, GError **error);
/* Passes a folder that is missing, or that has nothing but an entry named `ours`. */
bool folder_check_empty(const char *path, const char *ours, GError **error);
/* `shards` are the paths of all of the model's files of weights. */
bool folder_check_no_other_weights(const char *path, const GPtrArray *shards, GError **error);
/* Refuses a folder with files that readers would take for the model's, which lies in `ready`. */
bool folder_check_strays(const char *path, const char *ready, GError **error);

/* Moves what is in `ready` to the folder. It takes up a move that was cut short. */
bool folder_publish(const char *path, const char *ready, const GPtrArray *shards, bool replace,
                    GError **error);
