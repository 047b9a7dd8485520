/* What an earlier run's unfinished work is worth, and how much of it is intact. */
#pragma once

#include "base/spill.h"
#include "job/output/file_map.h"
#include "job/output/journal.h"
#include "job/output/paths.h"

/* Paths in a stage, as new strings: the folder of calibration's checkpoints; the one that will be
 * the output's folder; and a shard, counted from 0, before and after it has moved there. */
char *resume_calibration_folder(const OutputPaths *paths);
char *resume_ready_folder(const OutputPaths *paths);
char *resume_staged_shard(const OutputPaths *paths, guint shard);
char *resume_ready_shard(const OutputPaths *paths, guint shard);

bool resume_has_work(const OutputPaths *paths, const Journal *journal);
/* The time that the work has taken, in microseconds. */
int64_t resume_time_worked(const OutputPaths *paths, const Journal *journal);
/* Whether that much may be discarded only when the user says so. */
static inline bool resume_is_costly(int64_t time_worked)
{
    return time_worked > G_TIME_SPAN_MINUTE;
}

/* Sets the digest of those tensors. `files` has each shard's. */
bool resume_digest_tensors(const FileMap *map, const Spill *files, WrittenTensors *tensors,
                           GError **error);
/* The first of the site's tensors that is not on disk as the journal has it. Of a sealed run, only
 * whole files count. `*corrupt` says whether the journal claims more. */
size_t resume_find_written(const OutputPaths *paths, const FileMap *map, const Journal *journal,
                           bool *corrupt);
