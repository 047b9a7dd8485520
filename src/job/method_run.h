/* What a job's method does before anything is encoded, for writing a layout or for scoring it. */
#pragma once

#include "encode/encoder.h"
#include "job/job.h"
#include "methods/refinement.h"

/* All zeros is one that has not started. */
typedef struct {
    /* Either may be set before it starts: a matrix that another has made for the same model and
     * text, and a folder in which calibration keeps its place. */
    const Imatrix *borrowed;
    const char *folder;

    Imatrix *made;       /* or NULL */
    Refinement *refined; /* or NULL */
    Encoder *encoder;
} MethodRun;

/* The one that calibration made, or NULL. */
static inline const Imatrix *method_run_imatrix(const MethodRun *method_run)
{
    return method_run->made ? method_run->made : method_run->borrowed;
}

/* Fails where the layout can be planned but its method cannot run. */
bool method_run_check(const Layout *layout, GError **error);

/* Calibrates, if the layout does. The model has been fetched. */
bool method_run_start(MethodRun *method_run, const Job *job, GError **error);
void method_run_clear(MethodRun *method_run);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MethodRun, method_run_clear)

/* Fetches and starts, and returns the model that the job would write, under the name `path`. It
 * borrows the treatment and the layout. */
Model *method_run_outcome(MethodRun *method_run, const Job *job, const char *path, GError **error);
