#include "tui/term/draw.h"

#include <curses.h>
#include <string.h>

typedef struct {
    Rect rect;
    Event event;
} ClickTarget;

static struct {
    GArray *targets;
    int cursor_x, cursor_y;
} frame;

Rect rect_take_top(Rect *rect, int height)
{
    Rect strip = {rect->x, rect->y, rect->width, CLAMP(height, 0, rect->height)};
    rect->y += strip.height;
    rect->height -= strip.height;
    return strip;
}

Rect rect_take_bottom(Rect *rect, int height)
{
    height = CLAMP(height, 0, rect->height);
    rect->height -= height;
    return (Rect){rect->x, rect->y + rect->height, rect->width, height};
}

Rect rect_take_left(Rect *rect, int width)
{
    Rect strip = {rect->x, rect->y, CLAMP(width, 0, rect->width), rect->height};
    rect->x += strip.width;
    rect->width -= strip.width;
    return strip;
}

Rect rect_take_right(Rect *rect, int width)
{
    width = CLAMP(width, 0, rect->width);
    rect->width -= width;
    return (Rect){rect->x + rect->width, rect->y, width, rect->height};
}

Rect rect_padded(Rect rect)
{
    rect_take_left(&rect, 1);
    rect_take_right(&rect, 1);
    return rect;
}

Pen pen_at(Rect rect, int row)
{
    bool inside = row >= 0 && row < rect.height;
    return (Pen){rect.x, rect.y + row, inside ? rect.x + rect.width : rect.x, false};
}

Pen pen_row(Rect rect, int row, bool selected)
{
    Pen pen = pen_at(rect, row);
    pen.selected = selected;
    Pen background = pen;
    if (selected)
        pen_repeat(&background, STYLE_PLAIN, " ", rect.width);
    return pen;
}

static void put(Pen *pen, gunichar character, int width)
{
    wchar_t wide = (wchar_t)theme_glyph(character);
    int copies = (gunichar)wide == character ? 1 : width;
    move(pen->y, pen->x);
    for (int i = 0; i < copies; i++)
        addnwstr(&wide, 1);
    pen->x += width;
}

void pen_text(Pen *pen, Style style, const char *text)
{
    g_autofree char *safe = text_printable(text);
    bool clipped = text_width(safe) > pen_room(pen);
    theme_use(pen->selected ? STYLE_SELECTED : style);
    for (const char *at = safe; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        int width = text_character_width(character);
        if (pen_room(pen) == 0 || width + clipped > pen_room(pen))
            break;
        put(pen, character, width);
    }
    if (clipped && pen_room(pen) > 0)
        put(pen, U'…', 1);
}

void pen_format(Pen *pen, Style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    pen_text(pen, style, text);
}

void pen_repeat(Pen *pen, Style style, const char *glyph, int count)
{
    theme_use(pen->selected ? STYLE_SELECTED : style);
    for (; count > 0 && pen_room(pen) > 0; count--)
        put(pen, g_utf8_get_char(glyph), 1);
}

/* A pen for the next `width` cells, which the parent skips, with a space. */
static Pen take_field(Pen *pen, int width)
{
    Pen field = *pen;
    field.end = MIN(pen->end, pen->x + width);
    pen->x += width + 1;
    return field;
}

void pen_left(Pen *pen, Style style, int width, const char *text)
{
    Pen field = take_field(pen, width);
    pen_text(&field, style, text);
}

void pen_right(Pen *pen, Style style, int width, const char *text)
{
    Pen field = take_field(pen, width);
    field.x += MAX(width - draw_width(text), 0);
    pen_text(&field, style, text);
}

void pen_tail(Pen *pen, Style style, int width, const char *text)
{
    Pen field = take_field(pen, width);
    g_autofree char *safe = text_printable(text);
    const char *start = safe;
    int excess = text_width(safe) - pen_room(&field);
    if (excess > 0) {
        pen_text(&field, style, "…");
        for (excess++; excess > 0 && *start; start = g_utf8_next_char(start))
            excess -= text_character_width(g_utf8_get_char(start));
    }
    pen_text(&field, style, start);
}

void pen_bar(Pen *pen, Style style, int width, double share)
{
    Pen field = take_field(pen, width);
    int halves = share > 0 ? MAX((int)(MIN(share, 1) * width * 2 + 0.5), 1) : 0;
    pen_repeat(&field, style, "━", halves / 2);
    pen_repeat(&field, style, "╸", halves % 2);
}

/* The highest rank at which the pieces fit, and their width then. */
static int fitting_rank(const Piece *pieces, size_t count, int room, int *width)
{
    int rank = 0;
    for (size_t i = 0; i < count; i++)
        rank = MAX(rank, pieces[i].rank);
    for (;; rank--) {
        *width = 0;
        for (size_t i = 0; i < count; i++)
            *width += pieces[i].rank <= rank ? draw_width(pieces[i].text.text) : 0;
        if (*width <= room || rank == 0)
            return rank;
    }
}

void pen_pieces(Pen *pen, const Piece *pieces, size_t count)
{
    int width, rank = fitting_rank(pieces, count, pen_room(pen), &width);
    for (const Piece *piece = pieces; piece < pieces + count; piece++) {
        int start = pen->x;
        if (piece->rank <= rank)
            pen_text(pen, piece->style, piece->text.text);
        if (piece->click.action)
            draw_target((Rect){start, pen->y, pen->x - start, 1}, piece->click.action,
                        piece->click.argument);
    }
}

void pen_pieces_right(Pen *pen, const Piece *pieces, size_t count)
{
    int width;
    fitting_rank(pieces, count, pen_room(pen), &width);
    Pen right = *pen;
    right.x = pen->end = MAX(pen->end - width, pen->x);
    pen_pieces(&right, pieces, count);
}

int draw_width(const char *text)
{
    g_autofree char *safe = text_printable(text);
    return text_width(safe);
}

GPtrArray *draw_wrap(const char *text, int width)
{
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *safe = text_printable(text);
    const char *start = safe;
    do {
        const char *end = start, *space = NULL;
        for (int used = 0; *end; end = g_utf8_next_char(end)) {
            if (*end == ' ' && end > start && end[-1] != ' ')
                space = end;
            used += text_character_width(g_utf8_get_char(end));
            if (used > width && end > start)
                break;
        }
        bool at_space = *end && space;
        g_ptr_array_add(lines, g_strndup(start, (size_t)((at_space ? space : end) - start)));
        start = at_space ? space + 1 : end;
    } while (*start);
    return lines;
}

int draw_paragraph(Rect rect, Style style, const char *text)
{
    g_autoptr(GPtrArray) lines = draw_wrap(text, rect.width);
    int rows = MIN((int)lines->len, rect.height);
    for (int row = 0; row < rows; row++) {
        Pen pen = pen_at(rect, row);
        bool cut = row + 1 == rows && rows < (int)lines->len;
        pen_format(&pen, style, "%s%s", (char *)lines->pdata[row], cut ? "…" : "");
    }
    return rows;
}

static void draw_titled_line(Pen *pen, const char *title)
{
    if (title) {
        pen_text(pen, STYLE_DIM, "─ ");
        pen_text(pen, STYLE_STRONG, title);
        pen_repeat(pen, STYLE_DIM, " ", 1);
    }
    pen_repeat(pen, STYLE_DIM, "─", pen_room(pen));
}

void draw_rule(Rect rect, const char *title)
{
    Pen pen = pen_at(rect, 0);
    draw_titled_line(&pen, title);
}

void draw_divider(Rect rect)
{
    for (int row = 0; row < rect.height; row++) {
        Pen pen = pen_at(rect, row);
        pen_text(&pen, STYLE_DIM, "│");
    }
}

Rect draw_box(Rect area, int width, int height, const char *title)
{
    Rect box = {0, 0, MIN(width + 4, area.width), MIN(height + 2, area.height)};
    box.x = area.x + (area.width - box.width) / 2;
    box.y = area.y + (area.height - box.height) / 2;
    draw_target(box, ACTION_NONE, 0);
    for (int row = 0; row < box.height; row++) {
        static const char *const sides[][2] = {{"╭", "╮"}, {"│", "│"}, {"╰", "╯"}};
        bool top = row == 0, bottom = row == box.height - 1;
        const char *const *side = sides[top ? 0 : 1 + bottom];
        Pen pen = pen_at(box, row);
        pen_text(&pen, STYLE_DIM, side[0]);
        pen.end--;
        if (top || bottom)
            draw_titled_line(&pen, top ? title : NULL);
        pen_repeat(&pen, STYLE_PLAIN, " ", pen_room(&pen));
        pen.end++;
        pen_text(&pen, STYLE_DIM, side[1]);
    }
    rect_take_top(&box, 1);
    rect_take_bottom(&box, 1);
    return rect_padded(rect_padded(box));
}

Rect draw_begin(void)
{
    if (!frame.targets)
        frame.targets = g_array_new(FALSE, FALSE, sizeof(ClickTarget));
    g_array_set_size(frame.targets, 0);
    frame.cursor_x = -1;
    theme_use(STYLE_PLAIN);
    erase();
    return (Rect){0, 0, COLS, LINES};
}

void draw_text_cursor(int x, int y)
{
    frame.cursor_x = x;
    frame.cursor_y = y;
}

void draw_end(void)
{
    curs_set(frame.cursor_x >= 0);
    if (frame.cursor_x >= 0)
        move(frame.cursor_y, frame.cursor_x);
    refresh();
}

void draw_repaint(void)
{
    clearok(curscr, TRUE);
}

void draw_target(Rect rect, Action action, int argument)
{
    ClickTarget target = {rect, {action, argument}};
    g_array_append_val(frame.targets, target);
}

Event draw_target_at(int x, int y)
{
    for (guint i = frame.targets ? frame.targets->len : 0; i-- > 0;) {
        const ClickTarget *target = &g_array_index(frame.targets, ClickTarget, i);
        Rect rect = target->rect;
        if (x >= rect.x && x < rect.x + rect.width && y >= rect.y && y < rect.y + rect.height)
            return target->event;
    }
    return (Event){ACTION_NONE, 0};
}
