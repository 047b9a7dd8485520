/* Carries out a layout: reads, encodes and writes it, in slices, on several threads. */
#pragma once

#include "base/progress.h"
#include "encode/error_stats.h"
#include "plan/layout/layout.h"

/* What a job's output came to. */
typedef struct {
    uint64_t bytes, weights;  /* of its own shards */
    uint64_t resumed_weights; /* those that an unfinished run had written */
    size_t reused_tensors;
} OutputSummary;

/* Called once the outputs are open, so that the warnings need not wait for the long work. */
typedef struct {
    void (*call)(void *context); /* or NULL */
    void *context;
} Outset;

typedef struct {
    const Layout *layout;
    const char *manifest; /* that the plan came from, or NULL */
    const char *output;   /* NULL measures without writing */
    unsigned part;        /* the one shard to write, counted from 1; 0 for all */
    bool replace;
    bool cached_only;       /* sensitivity that is not in the cache is NULL, with no error */
    bool brief;             /* in finding costs, as Runtime's */
    ErrorStats *stats;      /* NULL, or an empty one for each tensor, to be filled */
    OutputSummary *summary; /* or NULL */
    unsigned threads;
    Progress *progress;
    GPtrArray *warnings; /* to add to */
    Outset outset;
} Job;

/* Runs jobs that differ only in their layouts of one catalog and in their results, with one reading
 * of the source. It uses nothing of the catalog that changes, so it may run beside the planner's
 * thread. */
bool job_run_together(const Job *jobs, size_t count, GError **error);

/* Measures costs of either kind for the layout's plan; COSTS_MEASURED needs a model that runs. It
 * too may run beside the planner's thread. It uses the job's warnings. */
Costs *job_measure_costs(const Job *job, CostKind kind, GError **error);

/* For a provisional layout that was given no errors: measures the errors or costs that it waits
 * for, and returns the final one. */
Layout *job_settle(const Job *job, GError **error);

/* Whether the job could write there now, if it may replace what is there. Each refuses a path that
 * is one of the inputs, or that is named as another kind of file. `free_bytes` is optional. */
bool job_check_output(const Layout *layout, const char *manifest, const char *path,
                      uint64_t *free_bytes, GError **error);
bool job_check_manifest(const Layout *layout, const char *path, GError **error);

/* The part of that check that needs no layout. `manifest` may be NULL. */
bool job_spares_inputs(const Model *model, const Plan *plan, const char *manifest, const char *path,
                       GError **error);

/* Whether writing there would replace anything. */
bool job_output_is_taken(const Layout *layout, const char *path);
/* More than a minute of an earlier run's work that the job would discard, which it does only if it
 * may replace: a new string such as "5 min 02 s of work in out.gguf.partial, since which the plan
 * has changed (--samples was 4)". NULL if there is none. */
char *job_work_at_stake(const Job *job);
/* What readers are pointed at, as a new string: the folder, the file, or its first shard. For a
 * part, that part's file. */
char *job_output_file(const Layout *layout, const char *path, unsigned part);

/* Whether the layout's result at that path is a folder. */
bool job_writes_folder(const Layout *layout, const char *path);

/* Writes the layout's plan as a manifest. A file that already has that text needs no `replace`. */
bool job_save_manifest(const Layout *layout, const char *path, bool replace, GError **error);

/* The same two for the plan in another tool's form, which never replaces the plan's `manifest`. */
bool job_check_translation(const Layout *layout, const char *manifest, const char *path,
                           GError **error);
bool job_save_translation(const Layout *layout, const char *manifest, const char *text,
                          const char *path, bool replace, GError **error);

/* The commands that use a written file and a written manifest, quoted for a shell, as new strings.
 */
char *job_next_command(const Layout *layout, const char *path);
char *job_manifest_command(const char *manifest);
