/* Writes the current plan's outputs in the background, or only downloads the model. The task
 * borrows the workspace's layout, so the plan must not change until the task is freed. */
#pragma once

#include "session/workspace.h"

typedef struct {
    BackgroundTask background;
    const Model *model;
    char *path; /* NULL if the model is only downloaded */
    Job job;    /* the thread's while it runs */
} ConversionTask;

/* Sets up the job that would write the plan to `path`. Clear the job even after a failure. */
bool conversion_job(Job *job, const Workspace *workspace, const char *path, GPtrArray *warnings,
                    GError **error);

ConversionTask *conversion_task_start(const Workspace *workspace, const char *path, bool replace,
                                      GError **error);
void conversion_task_free(ConversionTask *task);
