/* An output's files while they are being written, by the steps that resume.h describes. */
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
    Spill *files;       /* for each shard; open for those that the run writes, unless sealed */
    atomic_bool *dirty; /* for each shard: written to since its last sync */

    /* Tensors, with first <= resumed <= recorded <= end. */
    size_t first, end; /* those of the run's shards */
    size_t resumed;    /* an earlier run wrote those before this one */
    size_t recorded;   /* the journal lists those before this one */
    bool *measured;    /* for each tensor: whether the journal has its stats */

    bool found_work;  /* the staging folder had an earlier run's work */
    bool resumes;     /* this run continues that work */
    bool sealed;      /* the files are complete */
    bool sync_failed; /* so that nothing more may be journalled */

    /* In microseconds. */
    int64_t worked;              /* by the runs that this one resumes */
    int64_t started;             /* by the monotonic clock; 0 before writer_start */
    int64_t checkpoint_at_start; /* when the latest checkpoint had been saved, as the run started */
} OutputWriter;

/* Checks the output's paths, locks its staging folder, and takes up what an earlier run left,
 * stats included. `sibling` is as for fingerprint_take. */
OutputWriter *writer_open(const Job *job, const JobOutput *output, const Fingerprint *sibling,
                          GError **error);
/* Once the model's own files are on this machine: starts the journal, opens the shards, and writes
 * the rest of a folder. Earlier work that is not resumed is only set aside, until
 * staging_drop_earlier. */
bool writer_start(OutputWriter *writer, GError **error);

/* Writes within one of a tensor's parts. Safe on any thread. */
bool writer_write(const OutputWriter *writer, size_t tensor, size_t part, uint64_t offset,
                  const void *bytes, size_t size, GError **error);
/* Syncs, and journals that all tensors before `end` are written and measured. May run beside
 * writer_write. */
bool writer_record(OutputWriter *writer, size_t end, GError **error);

/* Seals the files, and gives them their names. */
bool writer_commit(OutputWriter *writer, GError **error);

/* Whether the staging folder holds work that another run could resume, after that failure. */
bool writer_is_worth_keeping(const OutputWriter *writer, const GError *failure);
/* Says that the work stays: in the failure's message, or through the progress after a cancel. */
void writer_tell_kept(const OutputWriter *writer, GError *failure);
/* Removes the staging folder, unless it `stays`. A run that got nowhere puts earlier work back. */
void writer_close(OutputWriter *writer, bool stays);
