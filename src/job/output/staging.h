/* The folder that holds a run's unfinished work and its journal. A lock on the journal keeps a
 * second run out, and the system lifts it however the first one ends. */
#pragma once

#include "base/spill.h"
#include "job/output/journal.h"

typedef struct {
    char *path;
    Spill file;
    Journal journal; /* as it was found, but for `bytes` */
    GBytes *found;   /* its sound records then, while staging_undo can bring them back; or NULL */
    bool set_aside;  /* their files are in a subfolder */
} StagingDir;

/* Creates the folder if need be, and locks it. `output` is for messages. */
StagingDir *staging_open(const char *path, const char *output, GPtrArray *warnings, GError **error);
/* Unlocks it, and removes it unless it `stays`. */
void staging_close(StagingDir *staging, bool stays);

/* Fails if a run holds that folder. */
bool staging_check_idle(const char *path, const char *output, GError **error);
/* The room on disk that the folder takes, if there is one. */
uint64_t staging_bytes(const char *path);
/* Its journal, without the lock; an empty one if there is none. */
Journal staging_peek(const char *path);

/* Empties the journal, and sets the earlier work aside. */
bool staging_restart(StagingDir *staging, GError **error);
/* Puts the journal and the earlier work back as they were found, for a run that could not start. */
void staging_undo(StagingDir *staging);
/* Removes what was set aside, once the run is under way. Nothing can be undone afterwards. */
void staging_drop_earlier(StagingDir *staging);

/* Returns once the records are on disk. */
bool staging_append(StagingDir *staging, const GByteArray *records, GError **error);
