/* Drawing a frame. All text is UTF-8, and is escaped and clipped here, so callers may pass names
 * and paths as they are. */
#pragma once

#include "tui/term/keys.h"
#include "tui/term/theme.h"

typedef struct {
    int x, y, width, height;
} Rect;

/* Each cuts a strip off `rect` and returns it. */
Rect rect_take_top(Rect *rect, int height);
Rect rect_take_bottom(Rect *rect, int height);
Rect rect_take_left(Rect *rect, int width);
Rect rect_take_right(Rect *rect, int width);
/* Without a column at each side. */
Rect rect_padded(Rect rect);

/* Writes along one row, from left to right. */
typedef struct {
    int x, y, end;
    bool selected; /* draws everything as STYLE_SELECTED */
} Pen;

/* A row outside the rectangle gives a pen that draws nothing. */
Pen pen_at(Rect rect, int row);
/* The same, with the whole row highlighted if it is selected. */
Pen pen_row(Rect rect, int row, bool selected);

static inline int pen_room(const Pen *pen)
{
    return MAX(pen->end - pen->x, 0);
}

void pen_text(Pen *pen, Style style, const char *text);
void pen_format(Pen *pen, Style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
void pen_repeat(Pen *pen, Style style, const char *glyph, int count);
/* Each writes text in exactly `width` cells, then a space. */
void pen_left(Pen *pen, Style style, int width, const char *text);
void pen_right(Pen *pen, Style style, int width, const char *text);
/* Like pen_left, but long text loses its start. */
void pen_tail(Pen *pen, Style style, int width, const char *text);
void pen_bar(Pen *pen, Style style, int width, double share);

/* Part of a line that must adapt to its room: parts of the highest rank are dropped first. */
typedef struct {
    ShortText text;
    Style style;
    int rank;
    Event click;
} Piece;

void pen_pieces(Pen *pen, const Piece *pieces, size_t count);
/* At the pen's right end, which then moves left. */
void pen_pieces_right(Pen *pen, const Piece *pieces, size_t count);

int draw_width(const char *text);
/* New lines of at most `width` cells, broken at spaces where they can be. */
GPtrArray *draw_wrap(const char *text, int width);
/* Returns the rows that it took. */
int draw_paragraph(Rect rect, Style style, const char *text);
void draw_rule(Rect rect, const char *title);
void draw_divider(Rect rect);
/* A framed box in the middle of `area`. Returns its inside, as large as asked for if it fits. */
Rect draw_box(Rect area, int width, int height, const char *title);

/* Starts a frame, and returns the whole terminal. */
Rect draw_begin(void);
void draw_text_cursor(int x, int y);
void draw_end(void);
void draw_repaint(void);

/* What a click there will mean. Later calls lie on top. */
void draw_target(Rect rect, Action action, int argument);
Event draw_target_at(int x, int y);
