/* A scatter plot of error or KL divergence, on a logarithmic scale, against size. */
#pragma once

#include "tui/term/draw.h"

typedef struct {
    double bytes;
    double loss; /* above 0 */
    const char *glyph;
    Style style;
    const char *label; /* or NULL */
    bool on_curve;     /* those that are must come in order of size */
    Event click;
} PlotPoint;

/* Later points lie on top, and have first claim to room for their labels. `unit` follows the
 * numbers on the vertical axis. */
void plot_draw(Rect area, const PlotPoint *points, size_t count, const char *unit);
