/* Calibration's place between two blocks, kept on disk for a run that goes on after an
 * interruption. Whoever names the folder empties it when the model or the plan changes. */
#pragma once

#include "calib/calibration.h"
#include "nn/activations.h"

enum { CHECKPOINT_MAX_ACTIVATIONS = 2 };

/* Without the calibration's `checkpoint_folder`, none is ever found or due. */
typedef struct {
    const Calibration *calibration;
    const char *name;
    Activations *streams[CHECKPOINT_MAX_ACTIVATIONS]; /* to keep with it; any may be NULL */
    GPtrArray *warnings; /* likewise, from `first_warning` on; or NULL */
    guint first_warning;
    gint64 due;
} CalibCheckpoint;

bool calib_checkpoints_exist(const char *folder);
/* The time of day of the latest, in microseconds; 0 if there is none. */
int64_t calib_checkpoints_saved_at(const char *folder);
/* Checks the checksums of the bookmarks and of the files that they rely on. Whoever names the
 * folder does so before calibration starts. */
bool calib_checkpoints_are_intact(const char *folder);
/* A new path for a file that bookmarks rely on, which must have a ChecksumLog; or NULL. `*found`
 * says whether it is there. */
char *calib_checkpoints_file(const Calibration *calibration, const char *name, bool *found);

bool calib_checkpoint_exists(const CalibCheckpoint *checkpoint);
/* For one that exists. It fills the streams, and returns the state, which has that GVariant type.
 */
GVariant *calib_checkpoint_load(CalibCheckpoint *checkpoint, const char *type, GError **error);

/* Whether enough work has been done since the last one to be worth its cost. */
bool calib_checkpoint_is_due(const CalibCheckpoint *checkpoint);
/* Takes a floating state. Whatever else the place relies on must be synced first. */
bool calib_checkpoint_save(CalibCheckpoint *checkpoint, GVariant *state, GError **error);

/* Floats in a state, of type "ay". The second is NULL unless there are that many. */
GVariant *calib_checkpoint_floats(const float *values, size_t count);
const void *calib_checkpoint_get_floats(GVariant *floats, size_t count);
/* For a state that makes no sense: removes the bookmarks, and fails. */
bool calib_checkpoint_refuse(const CalibCheckpoint *checkpoint, GError **error);
