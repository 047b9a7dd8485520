/* One pass over an export's weights: each slice goes into every output that still lacks it before
 * the next slice is read, and the journals follow. */
#pragma once

#include "job/method_run.h"
#include "job/output/reuse.h"
#include "job/output/writer.h"

/* An output while its job runs. */
typedef struct {
    const Layout *layout;
    ErrorStats *stats;    /* or NULL */
    OutputWriter *writer; /* NULL where the job only measures */
    Reuse *reuse;         /* or NULL */
    MethodRun method_run;
} ActiveOutput;

/* Whether a tensor has yet to be written or measured, and cannot be copied from --reuse. */
bool output_encodes(const ActiveOutput *output, size_t tensor);

/* The outputs share a catalog. Each that encodes anything has started its method_run. */
bool conversion_run(const Job *job, const ActiveOutput *outputs, size_t count, GError **error);
