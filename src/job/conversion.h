/* The pass over the weights: each slice goes into every output that still lacks it before the next
 * is read, and the journals follow. */
#pragma once

#include "job/method_run.h"
#include "job/output/reuse.h"
#include "job/output/writer.h"

/* A job at work. All zeros, but for the job, is one that has not started. */
typedef struct {
    const Job *job;
    OutputWriter *writer; /* NULL where it only measures */
    Reuse *reuse;         /* or NULL */
    MethodRun method_run;
} ActiveOutput;

/* Whether a tensor has yet to be written or measured, and that takes an encoder. */
bool product_encodes(const ActiveOutput *product, size_t tensor);

/* The products share a catalog. Each that encodes anything has started its treatment. */
bool conversion_run(ActiveOutput *products, size_t count, GError **error);
