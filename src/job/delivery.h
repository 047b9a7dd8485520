/* A job's files while they are being written. They lie in the stage under other names, the journal
 * says how much of them is on disk, and they take their own names at the end. */
#pragma once

#include "job/fingerprint.h"
#include "job/job.h"
#include "job/site.h"
#include "job/stage.h"

typedef struct {
    const Job *job;
    Site *site;
    Placing *placing;
    Fingerprint fingerprint;
    Stage *stage;
    char *calibration;  /* the folder in it for calibration's unfinished work */
    size_t first, end;  /* the tensors of its shards */
    Frontier resumed;   /* what an earlier run wrote */
    Frontier recorded;  /* what the journal says now */
    bool *measured;     /* for each tensor: whether the journal has its figures */
    Spill *files;       /* for each shard; open for the site's, unless they are sealed */
    atomic_bool *dirty; /* for each shard */
    bool inherited;     /* the stage had an earlier run's work */
    bool sealed;        /* the files are complete */
    bool unsound;       /* a sync has failed, so that nothing more may be journalled */
} Delivery;

/* Checks the job's output, locks it, and takes up what an earlier run left. The figures that it
 * finds go to the job's stats. */
Delivery *delivery_open(const Job *job, GError **error);
/* Writes the rest of a folder, once the model's own files are on this machine. */
bool delivery_add_companions(Delivery *delivery, GError **error);

/* Writes within one of a tensor's parts. Safe on any thread. */
bool delivery_write(const Delivery *delivery, size_t tensor, size_t part, uint64_t offset,
                    const void *bytes, size_t size, GError **error);
/* Syncs, and journals that all before the frontier is written and measured. It may run beside the
 * writers. */
bool delivery_record(Delivery *delivery, Frontier frontier, GError **error);

bool delivery_commit(Delivery *delivery, GError **error);

/* Whether it holds work that another run could go on from, after that failure. */
bool delivery_is_worth_keeping(const Delivery *delivery, const GError *failure);
/* Says so, in the failure's message if that is one that people see. */
void delivery_tell_kept(const Delivery *delivery, GError *failure);
/* Removes the stage, unless it `stays`. */
void delivery_close(Delivery *delivery, bool stays);
