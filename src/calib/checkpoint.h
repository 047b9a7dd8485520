/* Checkpoints of calibration, from which an interrupted run resumes between two blocks.
 *
 * A method has one for each pass over the blocks, in the order of the passes: `gradients` if it is
 * guided, its own, and one for static scales of activations. Its results go into the file `store`
 * (store.h), which is synced before each checkpoint. `finished` says that the store is full.
 *
 * They lie in the calibration's `checkpoint_folder`, which the job empties when the model or the
 * plan changes. Without such a folder, none is ever found or due. A file holds
 *
 *     u64       the size of the header
 *     header    a GVariant: the work that is left, the warnings so far, and the caller's state
 *     floats    each hidden state's slots, but for those that never change
 *     checksum
 */
#pragma once

#include "calib/calibration.h"
#include "nn/hidden_state.h"

/* GPTQ has a teacher's and a student's. */
enum { MAX_CHECKPOINT_STATES = 2 };

typedef struct {
    const Calibration *calibration;
    const char *name;
    HiddenState *states[MAX_CHECKPOINT_STATES]; /* saved too; any may be NULL */
    GPtrArray *warnings;                        /* likewise, from `first_warning` on; or NULL */
    guint first_warning;
    gint64 due; /* monotonic time */
} CalibCheckpoint;

bool calib_checkpoints_exist(const char *folder);
/* When the latest was saved, in microseconds of the real time; 0 if there is none. */
int64_t calib_checkpoints_saved_at(const char *folder);
/* Checks the checksums of the checkpoints and of the files that they rely on. The job does so
 * before calibration starts. */
bool calib_checkpoints_are_intact(const char *folder);
/* A new path for a file that checkpoints rely on, which must have a ChecksumLog; or NULL. `*found`
 * says whether the file exists. */
char *calib_checkpoints_file(const Calibration *calibration, const char *name, bool *found);

bool calib_checkpoint_exists(const CalibCheckpoint *checkpoint);
/* Fills the hidden states from an existing checkpoint, and returns the caller's state, which must
 * have the GVariant type `type`. */
GVariant *calib_checkpoint_load(CalibCheckpoint *checkpoint, const char *type, GError **error);

/* Whether enough work has been done since the last one to be worth the cost of another. */
bool calib_checkpoint_is_due(const CalibCheckpoint *checkpoint);
/* Takes a floating state. Any other file that resuming relies on must be synced first. */
bool calib_checkpoint_save(CalibCheckpoint *checkpoint, GVariant *state, GError **error);

/* Floats in a state, of type "ay". The second is NULL unless there are that many. */
GVariant *calib_checkpoint_floats(const float *values, size_t count);
const void *calib_checkpoint_get_floats(GVariant *floats, size_t count);
/* For a state that makes no sense: removes all checkpoints, and fails. */
bool calib_checkpoint_refuse(const CalibCheckpoint *checkpoint, GError **error);
