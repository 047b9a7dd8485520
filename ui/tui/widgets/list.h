/* A cursor in rows that scroll. */
#pragma once

#include "tui/term/draw.h"

typedef struct {
    int count;
    int cursor;
    int top;
    int page; /* rows in view when it was last drawn */
} List;

/* Follows a movement or a click, and says whether the event was one. A click on the cursor's own
 * row is turned into ACTION_ACCEPT instead. */
bool list_move(List *list, Event *event);

/* Scrolls the cursor into `rect`, makes the rows clickable and draws a scroll bar in the last
 * column. Returns the end of the rows in view, which start at list->top. */
int list_show(List *list, Rect rect);

/* The pen for a row in view, highlighted under the cursor and inside the margins. */
Pen list_pen(const List *list, Rect rect, int row);

void list_draw_scroll_bar(Rect rect, int top, int count);
