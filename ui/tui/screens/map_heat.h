/* How the map colours a cell by its type, error, size or predicted KL divergence, and the legend
 * that says so. */
#pragma once

#include "session/workspace.h"
#include "tui/term/draw.h"

typedef enum { HEAT_ERROR, HEAT_TYPE, HEAT_SIZE, HEAT_KLD, HEAT_VIEW_COUNT } HeatView;

/* Start with only the view set, then add every cell. */
typedef struct {
    HeatView view;
    double min, max; /* of the values above 0 */
    TypeSlotSet types;
    bool has_mixed, has_excluded;
} Heat;

void heat_add(Heat *heat, const GroupTotals *cell);
void heat_draw_cell(const Heat *heat, const GroupTotals *cell, Rect rect, bool selected);
void heat_draw_legend(const Heat *heat, Pen pen);
