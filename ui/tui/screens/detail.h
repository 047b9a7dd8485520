/* The pane that describes the selection: histograms, statistics and the types next to its own. */
#pragma once

#include "tui/actions/selection.h"

/* Cuts the pane's room from a screen's: at the side of a wide one, and at the foot otherwise. */
Rect detail_take_pane(Rect *area);
Rect detail_take_foot(Rect *area);

/* Also requests the measurements that the pane shows, and sets the hint to why the selection has
 * its type. */
void detail_draw(App *app, Selection selection, Rect pane);
