/* A box that shows while the planner's own thread waits for the hub, as in opening a model, and
 * lets the user cancel. */
#pragma once

#include "base/progress.h"
#include "tui/term/draw.h"

/* Called before anything that may wait. */
void waiting_reset(void);
void waiting_stop(void);

/* A bar, and under it the pace or what holds things up. */
void waiting_draw_progress(Rect area, const Progress *progress, double seconds);
