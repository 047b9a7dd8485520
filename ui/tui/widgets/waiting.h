/* While the planner's own thread waits for the hub, as when it opens a model, says so and lets the
 * user give up. */
#pragma once

#include "base/progress.h"
#include "tui/term/draw.h"

/* Starts afresh; called before anything that may wait. */
void waiting_reset(void);
void waiting_stop(void);

/* A bar, and under it the pace or what holds things up. */
void waiting_draw_progress(Rect area, const Progress *progress, double seconds);
