/* A job writes a list of outputs from one model. Each output has a layout of its own, and through
 * the layout's catalog an export of its own. Outputs that follow one another and share a catalog,
 * as a plan's several types do, share one pass over the weights and one importance matrix.
 *
 * The first output's layout decides whether the source is streamed. The models come first, and must
 * agree on having shards and on being measured. Their projectors follow, and are always one file.
 */
#pragma once

#include "base/progress.h"
#include "encode/error_stats.h"
#include "plan/layout/layout.h"

typedef struct {
    const Layout *layout;
    char *path;        /* NULL measures without writing; so for all of a job's outputs or none */
    ErrorStats *stats; /* for each tensor, or NULL if the output is not measured */
    const Layout *text_layout; /* for a projector, that of the model that it serves; else NULL */

    /* Results of job_run, for the shards that the job writes. */
    uint64_t bytes, weights;
    uint64_t resumed_weights; /* written by an unfinished run */
    size_t reused_tensors;
} JobOutput;

/* The caller fills in the settings, and leaves the rest zero. */
typedef struct {
    unsigned threads;
    Progress *progress;
    GPtrArray *warnings;  /* to add to */
    const char *manifest; /* that the plan came from, or NULL */
    unsigned part;        /* the one shard to write, counted from 1; 0 for all */
    bool replace;
    /* Optional. Called once the outputs are open, so that warnings need not wait for the work. */
    void (*on_open)(void *context);
    void *context;

    JobOutput *outputs;
    size_t count;
    GPtrArray *own_layouts; /* made by job_add_plan, or NULL */
} Job;

/* The shard of this output that the job writes, counted from 1; 0 for all. */
static inline unsigned job_part(const Job *job, const JobOutput *output)
{
    return output->text_layout ? 0 : job->part;
}

/* The number of outputs before the projectors. */
size_t job_model_count(const Job *job);

void job_clear(Job *job);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

/* The job borrows the layout, whose model must be that of the other outputs. `path` may be NULL,
 * and LAYOUT_TYPE_MARK in it becomes the layout's type. */
void job_add_output(Job *job, const Layout *layout, const char *path, bool measures);

/* Adds the layout as above, an output for each further type of its plan, and their projectors. A
 * further type whose layout is provisional is settled if the job has a progress, and refused
 * otherwise. */
bool job_add_plan(Job *job, const Layout *layout, const char *path, bool measures, GError **error);

/* No layout may be provisional. Uses nothing of a catalog that changes, so it may run beside the
 * planner's thread. */
bool job_run(Job *job, GError **error);

/* The lines of a Markdown table of the models' sizes and errors, in a new array. */
GPtrArray *job_model_card(const Job *job);

/* Measurements that a layout needs. They use the job's settings, and not its outputs. */

/* COSTS_MEASURED needs a model that supports calibration. May run beside the planner's thread. */
Costs *job_measure_costs(const Job *job, const Layout *layout, CostKind kind, GError **error);
/* The same on a model that it opens for itself, so that the planner may go on changing its own. */
Costs *job_measure_plan_costs(const Job *job, const Plan *plan, CostKind kind, GError **error);
/* COSTS_MEASURED from the cache, or NULL. Starts no long work. */
Costs *job_cached_plan_costs(const Job *job, const Plan *plan);
/* Whether any model's sensitivity is cached, which is quick to tell. */
bool sensitivity_cache_exists(void);

/* For a provisional layout that was given no errors: measures the errors or costs that it waits
 * for, and returns the final layout. */
Layout *job_settle(const Job *job, const Layout *layout, GError **error);

/* Paths. */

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
char *job_work_at_stake(const Job *job, const JobOutput *output);
/* What an engine is pointed at, as a new string: the folder, the file, or its first shard. For a
 * part, that part's file. */
char *job_output_file(const Layout *layout, const char *path, unsigned part);

/* Where the projector goes when its text model's layout is written to `path`, as a new string. */
char *job_projector_path(const Layout *layout, const char *path);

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
/* The command that would make a better file of the same size than the method auto does, likewise,
 * and the forecast_seconds of its calibration. NULL where the plan names its method, or where
 * `--method best` would gain little, is refused or does not fit. */
char *job_better_command(const Layout *layout, unsigned threads, double *seconds);
