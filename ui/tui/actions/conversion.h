/* Converts on a thread of its own, behind a dialog that shows the progress and then the result. */
#pragma once

#include "job/job.h"
#include "tui/app.h"

/* Sets up the job that would write the current plan there, which borrows the plan's layout. Clear
 * the job whether or not this succeeds. */
bool conversion_job(Job *job, const Workspace *workspace, const char *path, GPtrArray *warnings,
                    GError **error);

/* Without a path, it only downloads the model. */
void conversion_start(App *app, const char *path, bool replace);
