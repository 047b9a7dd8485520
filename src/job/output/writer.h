/* A job's files while they are being written. They lie in the stage under other names, the journal
 * says how much of them is on disk, and they take their own names at the end. */
#pragma once

#include "job/job.h"
#include "job/output/fingerprint.h"
#include "job/output/paths.h"
#include "job/output/staging.h"

typedef struct {
    const Job *job;
    const JobOutput *output;
    OutputPaths *paths;
    FileMap *map;
    Fingerprint fingerprint;
    StagingDir *staging;
    char *calibration;  /* the folder in it for calibration's unfinished work */
    size_t first, end;  /* the tensors of its shards */
    size_t resumed;     /* an earlier run wrote those before this one */
    size_t recorded;    /* and the journal has those before this one now */
    bool *measured;     /* for each tensor: whether the journal has its figures */
    Spill *files;       /* for each shard; open for the site's, unless they are sealed */
    atomic_bool *dirty; /* for each shard */
    bool found_work;    /* the stage had an earlier run's work */
    bool inherited;     /* and this run resumes it */
    int64_t worked;     /* the microseconds that it took */
    int64_t started;    /* this run's start, by the monotonic clock; 0 before it */
    int64_t bookmarked; /* when the latest bookmark had been saved then */
    bool sealed;        /* the files are complete */
    bool unsound;       /* a sync has failed, so that nothing more may be journalled */
} OutputWriter;

/* Checks the job's output, locks it, and sees what an earlier run left. The figures that it finds
 * go to the job's stats. It refuses to discard more than a minute of work unless the job replaces.
 * `sibling` is as fingerprint_take has it.
 */
OutputWriter *writer_open(const Job *job, const JobOutput *output, const Fingerprint *sibling,
                          GError **error);
/* Once the model's own files are on this machine: starts the journal, opens the shards, and writes
 * the rest of a folder. Earlier work that does not serve is only set aside, until
 * staging_drop_earlier. */
bool writer_start(OutputWriter *writer, GError **error);

/* Writes within one of a tensor's parts. Safe on any thread. */
bool writer_write(const OutputWriter *writer, size_t tensor, size_t part, uint64_t offset,
                  const void *bytes, size_t size, GError **error);
/* Syncs, and journals that all tensors before `end` are written and measured. It may run beside the
 * writers. */
bool writer_record(OutputWriter *writer, size_t end, GError **error);

bool writer_commit(OutputWriter *writer, GError **error);

/* Whether it holds work that another run could go on from, after that failure. */
bool writer_is_worth_keeping(const OutputWriter *writer, const GError *failure);
/* Says so, in the failure's message if that is one that people see. */
void writer_tell_kept(const OutputWriter *writer, GError *failure);
/* Removes the stage, unless it `stays`. A run that got nowhere leaves earlier work as it was. */
void writer_close(OutputWriter *writer, bool stays);
