/* The staging folder holds an output's unfinished work; resume.h has the protocol. It is
 * OUTPUT.partial, or quantplan.partial within an output folder that exists:
 *
 *     quantplan.journal    what is safely on disk, see journal.h; also the lock
 *     weights-1, ...       each shard at its full size, filled in at the tensors' offsets
 *     calibration/         the checkpoints of a calibrated method
 *     ready/               for a folder: config.json and the like, then the finished shards
 *     earlier/             another plan's work, set aside until this run is under way
 *
 * flock on the journal keeps a second run out, and the system lifts it however the first ends. */
#pragma once

#include "base/spill.h"
#include "job/output/journal.h"

typedef struct {
    char *path;
    Spill file;      /* the journal's */
    Journal journal; /* as it was found; only its `bytes` follow what is appended */
    GBytes *found;   /* the valid records that were found, until staging_drop_earlier */
    bool set_aside;  /* the files of those records are in earlier/ */
} StagingDir;

/* Creates the folder if need be, and locks it. `output` is for messages. */
StagingDir *staging_open(const char *path, const char *output, GPtrArray *warnings, GError **error);
/* Unlocks the folder, and removes it unless it `stays`. */
void staging_close(StagingDir *staging, bool stays);

/* Fails if a run holds that folder. */
bool staging_check_idle(const char *path, const char *output, GError **error);
/* The room on disk that the folder takes, if there is one. */
uint64_t staging_bytes(const char *path);
/* The folder's journal, without the lock; an empty one if there is none. */
Journal staging_peek(const char *path);

/* Empties the journal, and sets the earlier work aside. */
bool staging_restart(StagingDir *staging, GError **error);
/* Puts the journal and the earlier work back as they were found, for a run that could not start. */
void staging_undo(StagingDir *staging);
/* Removes what was set aside, once the run is under way. Nothing can be undone afterwards. */
void staging_drop_earlier(StagingDir *staging);

/* Returns once the records are on disk. */
bool staging_append(StagingDir *staging, const GByteArray *records, GError **error);
