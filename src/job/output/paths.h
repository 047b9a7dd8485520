/* Where a layout's files go, and which of them one run writes. */
#pragma once

#include "plan/layout/layout.h"

typedef struct {
    const Layout *layout;
    char *path; /* as it was named, but for a final "." or a detour */
    bool is_folder;
    unsigned part;    /* the one shard that is written, counted from 1; 0 for all */
    guint first, end; /* those shards, counted from 0 */
    uint64_t bytes;   /* of those */
    GPtrArray *files; /* every shard's path */
    char *
        detour; /* the folder as it was named, if that is through a missing one and "..", or NULL */
    char *staging; /* the folder for the unfinished work */
} OutputPaths;

OutputPaths *paths_new(const Layout *layout, const char *path, unsigned part);
void paths_free(OutputPaths *paths);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputPaths, paths_free)

/* A new path for one shard, counted from 1, of the output that is named `path` when whole. Where
 * shards lie side by side, a shard's name stands for the whole too. */
char *paths_numbered_shard(const Container *container, const char *path, guint number, guint count);

/* The room that it needs beyond what its stage has taken. */
uint64_t paths_bytes_wanted(const OutputPaths *paths);
/* Whether it could be written now, if it may replace what is there. `free_bytes` is optional. */
bool paths_check_room(const OutputPaths *paths, uint64_t *free_bytes, GError **error);
/* Whether nothing is there to replace. */
bool paths_check_vacant(const OutputPaths *paths, GError **error);
/* Whether no run is writing all of the shards where this is a part, nor a part where it is all. */
bool paths_check_rivals(const OutputPaths *paths, GError **error);

/* Makes the folders that the stage needs and that the plan lets it make. */
bool paths_prepare(const OutputPaths *paths, GError **error);
