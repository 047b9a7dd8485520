/* The folder that holds a run's unfinished work and its journal. A lock on the journal keeps a
 * second run out, and the system lifts it however the first one ends. */
#pragma once

#include "base/spill.h"
#include "job/journal.h"

typedef struct {
    char *path;
    Spill file;
    Journal journal; /* as it was found, but for `bytes` */
} Stage;

/* Creates the folder if need be, and locks it. `output` is for messages. */
Stage *stage_open(const char *path, const char *output, GPtrArray *warnings, GError **error);
/* Unlocks it, and removes it unless it `stays`. */
void stage_close(Stage *stage, bool stays);

/* Fails if a run holds that folder. */
bool stage_check_idle(const char *path, const char *output, GError **error);
/* The room on disk that the folder takes, if there is one. */
uint64_t stage_bytes(const char *path);
/* Whether its journal says that the files are complete. */
bool stage_is_sealed(const char *path);

/* A new path in the folder. */
char *stage_file(const Stage *stage, const char *name);

/* Forgets all earlier work, and starts a journal. */
bool stage_restart(Stage *stage, Digest source, Digest plan, GError **error);
/* Returns once the records are on disk. */
bool stage_append(Stage *stage, const GByteArray *records, GError **error);
