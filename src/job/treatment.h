/* What a job's method does before anything is encoded, for writing a layout or for scoring it. */
#pragma once

#include "job/job.h"
#include "measure/encoder.h"
#include "refine/refinement.h"

/* All zeros is one that has not started. */
typedef struct {
    Imatrix *made;       /* or NULL */
    Refinement *refined; /* or NULL */
    Encoder *encoder;
} Treatment;

/* Fails where the layout can be planned but its method cannot run. */
bool treatment_check(const Layout *layout, GError **error);

/* Calibrates, if the layout does. The model has been fetched. */
bool treatment_start(Treatment *treatment, const Job *job, GError **error);
void treatment_clear(Treatment *treatment);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Treatment, treatment_clear)

/* Fetches and starts, and returns the model that the job would write, under the name `path`. It
 * borrows the treatment and the layout. */
Model *treatment_outcome(Treatment *treatment, const Job *job, const char *path, GError **error);
