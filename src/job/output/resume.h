/* Resuming. However a run ends, by a kill or a power cut too, the output's name never holds an
 * incomplete file, and the same command continues to the same bytes.
 *
 * A run writes in a staging folder (staging.h) and keeps a journal there (journal.h):
 *
 *   open     Lock the folder, and compare the journal's fingerprint (fingerprint.h) with the job's.
 *            If they agree, read back the tensors that the journal lists, and resume at the first
 *            whose digest is wrong or missing. If not, start afresh; but discarding more than a
 *            minute of work takes --force.
 *   start    Set aside any work that is not resumed. Append the fingerprint, and create the shards.
 *            What was set aside is removed once calibration is over, and put back if the run fails
 *            before it has saved a checkpoint.
 *   write    Threads write slices at their offsets, in any order.
 *   record   Now and then, for the tensors finished since the last time: sync the shards, and only
 *            then append the tensors' digest. So the journal never lists bytes that could be lost.
 *   seal     Sync everything, and append the seal.
 *   commit   Rename the files to the output's names, the first shard last, and remove the folder.
 *            A run that finds a seal checks the files wherever they are, and finishes renaming.
 *
 * Calibration comes between `start` and `write`, and resumes from checkpoints of its own in the
 * same folder (calib/checkpoint.h). resume.c has the decisions of `open`, and writer.c the steps.
 */
#pragma once

#include "job/output/writer.h"

/* Decides what becomes of the work in the writer's staging folder, which is locked, and sets the
 * writer to resume whatever is intact. Also refuses an output that exists, unless the job replaces.
 */
bool resume_earlier_work(OutputWriter *writer, GError **error);

/* Whether that many microseconds of work may be discarded only when the user says so. */
static inline bool resume_is_costly(int64_t time_worked)
{
    return time_worked > G_TIME_SPAN_MINUTE;
}

/* Sets the digest of those tensors from the files, of which there is one for each shard. */
bool resume_digest_tensors(const FileMap *map, const Spill *files, WrittenTensors *tensors,
                           GError **error);
