/* A plan laid out for a batch command, with its warnings shown. */
#pragma once

#include "cli/arguments.h"
#include "job/method_forecast.h"

typedef struct {
    Catalog *catalog;
    Imatrix *imatrix;
    Layout *layout;
    Job job;                 /* has outputs once the batch has worked */
    MethodForecast forecast; /* likewise */
    double seconds;
    GPtrArray *warnings;
} Batch;

/* Clear the batch whether or not these succeed. The first takes the command's source and flags. */
bool batch_open(Batch *batch, const Arguments *arguments, GError **error);
/* `model` serves if the manifest names none. */
bool batch_open_manifest(Batch *batch, const char *manifest, const char *model,
                         const Arguments *arguments, GError **error);
/* Lays out the plan's other types, and converts or measures if the command asks for that. */
bool batch_work(Batch *batch, const Arguments *arguments, GError **error);
void batch_clear(Batch *batch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Batch, batch_clear)
