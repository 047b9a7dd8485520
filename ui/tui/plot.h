/* A scatter plot of error, on a logarithmic scale, against size. */
#pragma once

#include "tui/draw.h"

typedef struct {
    double bytes;
    double percent; /* above 0 */
    const char *glyph;
    Style style;
    const char *label; /* or NULL */
    bool on_curve;     /* those that are must come in order of size */
    Event click;
} Point;

/* Later points lie on top, and have first claim to room for their labels. */
void plot_draw(Rect area, const Point *points, size_t count);
