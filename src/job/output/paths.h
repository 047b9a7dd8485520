/* Where a layout's files go, and which of them one run writes. */
#pragma once

#include "plan/layout/layout.h"

typedef struct {
    const Layout *layout;
    char *path; /* as it was named, but without a final "." or a detour */
    /* The folder as it was named, if that is through a missing one and ".."; or NULL. */
    char *detour;
    bool is_folder;
    GPtrArray *files; /* every shard's path */
    unsigned part;    /* the one shard that the run writes, counted from 1; 0 for all */
    guint first, end; /* the shards that it writes, counted from 0 */
    uint64_t bytes;   /* of those */
    /* The staging folder, and two folders in it; see staging.h. */
    char *staging, *calibration, *ready;
} OutputPaths;

OutputPaths *paths_new(const Layout *layout, const char *path, unsigned part);
void paths_free(OutputPaths *paths);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputPaths, paths_free)

/* A new path for one shard, counted from 1, of the output that is named `path` when whole. Where
 * shards lie side by side, a shard's name stands for the whole too. */
char *paths_numbered_shard(const Container *container, const char *path, guint number, guint count);

/* The output's path without the numbers of a shard that stands for the whole, as a new string. */
char *paths_whole_name(const Layout *layout, const char *path);

/* New paths for a shard, counted from 0: in the staging folder, and in its `ready` folder. */
char *paths_staged_shard(const OutputPaths *paths, guint shard);
char *paths_ready_shard(const OutputPaths *paths, guint shard);

/* The room that the output needs beyond what its staging folder has taken. */
uint64_t paths_bytes_wanted(const OutputPaths *paths);
/* Whether the output could be written now, if it may replace what is there. `free_bytes` is
 * optional. */
bool paths_check_room(const OutputPaths *paths, uint64_t *free_bytes, GError **error);
/* Whether nothing is there to replace. */
bool paths_check_vacant(const OutputPaths *paths, GError **error);
/* Whether no run is writing all of the shards where this is a part, nor a part where it is all. */
bool paths_check_rivals(const OutputPaths *paths, GError **error);

/* Refuses an output whose run would replace or remove one of its inputs. */
bool paths_check_inputs(const OutputPaths *paths, const char *manifest, GError **error);
/* Checks the inputs, the name and the room. */
bool paths_check(const OutputPaths *paths, const char *manifest, uint64_t *free_bytes,
                 GError **error);

/* Makes the folders that lead to the staging folder. */
bool paths_prepare(const OutputPaths *paths, GError **error);
