/* Converts on a thread of its own, behind a dialog that shows the progress and then the result. */
#pragma once

#include "job/series.h"
#include "tui/app.h"

/* The jobs that would write the current plan there. They borrow its layout. */
Series *conversion_series(const Workspace *workspace, const char *path, GPtrArray *warnings,
                          GError **error);

/* Without a path, it only downloads the model. */
void conversion_start(App *app, const char *path, bool replace);
