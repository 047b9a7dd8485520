/* The folder that holds a run's unfinished work and its journal. A lock on the journal keeps a
 * second run out, and the system lifts it however the first one ends. */
#pragma once

#include "base/spill.h"
#include "job/output/journal.h"

typedef struct {
    char *path;
    Spill file;
    Journal journal; /* as it was found, but for `bytes` */
    GBytes *found;   /* its sound records then, while stage_undo can bring them back; or NULL */
    bool set_aside;  /* their files are in a subfolder */
} Stage;

/* Creates the folder if need be, and locks it. `output` is for messages. */
Stage *stage_open(const char *path, const char *output, GPtrArray *warnings, GError **error);
/* Unlocks it, and removes it unless it `stays`. */
void stage_close(Stage *stage, bool stays);

/* Fails if a run holds that folder. */
bool stage_check_idle(const char *path, const char *output, GError **error);
/* The room on disk that the folder takes, if there is one. */
uint64_t stage_bytes(const char *path);
/* Its journal, without the lock; an empty one if there is none. */
Journal stage_peek(const char *path);

/* Empties the journal, and sets the earlier work aside. */
bool stage_restart(Stage *stage, GError **error);
/* Puts the journal and the earlier work back as they were found, for a run that could not start. */
void stage_undo(Stage *stage);
/* Removes what was set aside, once the run is under way. Nothing can be undone afterwards. */
void stage_drop_earlier(Stage *stage);

/* Returns once the records are on disk. */
bool stage_append(Stage *stage, const GByteArray *records, GError **error);
