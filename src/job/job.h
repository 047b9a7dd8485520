/* Carries out a layout: reads, encodes and writes it, in slices, on several threads. */
#pragma once

#include "base/progress.h"
#include "measure/stats.h"
#include "plan/layout.h"

typedef struct {
    const Layout *layout;
    const char *output; /* NULL measures without writing */
    bool replace;
    Stats *stats; /* NULL, or an empty one for each tensor, to be filled */
    unsigned threads;
    Progress *progress;
} Job;

/* Uses nothing of the catalog that changes, so it may run beside the planner's thread. */
bool job_run(const Job *job, GError **error);

/* Refuses a path that is one of the files that the layout reads. */
bool job_spares_inputs(const Layout *layout, const char *path, GError **error);

/* Writes the layout's plan as a manifest. A file that already has that text needs no `replace`. */
bool job_save_manifest(const Layout *layout, const char *path, bool replace, GError **error);

/* The command that uses the written file, quoted for a shell, as a new string. */
char *job_next_command(const Layout *layout, const char *output);
