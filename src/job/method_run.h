/* What a job's method does before anything is encoded, for writing a layout or for scoring it. */
#pragma once

#include "encode/encoder.h"
#include "job/job.h"
#include "methods/refinement.h"

/* All zeros is one that has not started. */
typedef struct {
    /* Either may be set before the start. */
    const Imatrix *borrowed;       /* made for the same export and text by another run */
    const char *checkpoint_folder; /* of an output that is being written */

    Imatrix *made;       /* or NULL */
    Refinement *refined; /* or NULL */
    Encoder *encoder;
} MethodRun;

/* Fails where the layout can be planned but its method cannot run. */
bool method_run_check(const Layout *layout, GError **error);

/* Calibrates, if the layout does. The model has been fetched. Uses the settings of the job. */
bool method_run_start(MethodRun *method_run, const Job *job, const Layout *layout, GError **error);
void method_run_clear(MethodRun *method_run);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MethodRun, method_run_clear)

/* Fetches and starts, and returns the model that the job would write, under the name `path`. It
 * borrows the run and the layout. */
Model *method_run_outcome(MethodRun *method_run, const Job *job, const Layout *layout,
                          const char *path, GError **error);
