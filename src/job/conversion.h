/* One pass over an export's weights: each slice goes into every output that still lacks it before
 * the next slice is read, and the journals follow. */
#pragma once

#include "hub/stream.h"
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

/* Gets the weights of a model on the hub: by a download, or as a stream if the layout streams. The
 * caller closes that stream once the weights are read. */
bool supply_weights(const Job *job, const Layout *layout, HubStream **stream, GError **error);

/* The outputs share a catalog. Each that encodes anything has started its method_run. */
bool conversion_run(const Job *job, const ActiveOutput *outputs, size_t count, GError **error);
