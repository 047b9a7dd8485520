#include "tui/widgets/plot.h"

#include <math.h>

/* A Braille character is two dots wide and four high. */
enum { DOTS_ACROSS = 2, DOTS_DOWN = 4, AXIS_WIDTH = 5, ROWS_FOR_LOOSE_LABELS = 28 };

typedef struct {
    Rect rect;
    double min_bytes, max_bytes, min_log, max_log;
    uint8_t *dots; /* for each cell */
    bool *taken;   /* by a point or a label */
} Canvas;

static double dot_x(const Canvas *canvas, double bytes)
{
    return (bytes - canvas->min_bytes) / (canvas->max_bytes - canvas->min_bytes) *
           (canvas->rect.width * DOTS_ACROSS - 1);
}

static double dot_y(const Canvas *canvas, double loss)
{
    return (canvas->max_log - log(loss)) / (canvas->max_log - canvas->min_log) *
           (canvas->rect.height * DOTS_DOWN - 1);
}

static int column_of(const Canvas *canvas, double bytes)
{
    return (int)lround(dot_x(canvas, bytes)) / DOTS_ACROSS;
}

static int row_of(const Canvas *canvas, double loss)
{
    return (int)lround(dot_y(canvas, loss)) / DOTS_DOWN;
}

static void fit(Canvas *canvas, const PlotPoint *points, size_t count)
{
    canvas->min_bytes = canvas->min_log = INFINITY;
    canvas->max_bytes = canvas->max_log = -INFINITY;
    for (const PlotPoint *point = points; point < points + count; point++) {
        canvas->min_bytes = fmin(canvas->min_bytes, point->bytes * 0.97);
        canvas->max_bytes = fmax(canvas->max_bytes, point->bytes * 1.02);
        canvas->min_log = fmin(canvas->min_log, log(point->loss) - 0.1);
        canvas->max_log = fmax(canvas->max_log, log(point->loss) + 0.1);
    }
}

static void trace(Canvas *canvas, const PlotPoint *from, const PlotPoint *to)
{
    static const uint8_t bits[DOTS_DOWN][DOTS_ACROSS] = {
        {0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}};
    double x = dot_x(canvas, from->bytes), across = dot_x(canvas, to->bytes) - x;
    double y = dot_y(canvas, from->loss), down = dot_y(canvas, to->loss) - y;
    int steps = (int)fmax(fabs(across), fabs(down)) + 1;
    for (int step = 0; step <= steps; step++) {
        int at_x = (int)lround(x + across * step / steps),
            at_y = (int)lround(y + down * step / steps);
        canvas->dots[at_y / DOTS_DOWN * canvas->rect.width + at_x / DOTS_ACROSS] |=
            bits[at_y % DOTS_DOWN][at_x % DOTS_ACROSS];
    }
}

static Pen pen_in(const Canvas *canvas, int column, int row)
{
    Pen pen = pen_at(canvas->rect, row);
    pen.x += column;
    return pen;
}

static void draw_curve(Canvas *canvas, const PlotPoint *points, size_t count)
{
    const PlotPoint *previous = NULL;
    for (const PlotPoint *point = points; point < points + count; point++) {
        if (point->on_curve && previous)
            trace(canvas, previous, point);
        previous = point->on_curve ? point : previous;
    }
    for (int cell = 0; cell < canvas->rect.width * canvas->rect.height; cell++) {
        char glyph[8] = ".";
        if (!canvas->dots[cell])
            continue;
        if (theme_has_unicode())
            g_unichar_to_utf8(0x2800U + canvas->dots[cell], glyph);
        Pen pen = pen_in(canvas, cell % canvas->rect.width, cell / canvas->rect.width);
        pen_text(&pen, previous ? previous->style : STYLE_ACCENT, glyph);
    }
}

static void draw_axes(const Canvas *canvas, Rect left, Rect below, const char *unit)
{
    for (int row = 0; row < left.height; row++) {
        Pen pen = pen_at(left, row);
        pen.x += AXIS_WIDTH;
        pen_text(&pen, STYLE_DIM, "│");
    }
    static const double leads[] = {1, 2, 5};
    bool crowded = (canvas->max_log - canvas->min_log) / log(2) > left.height;
    for (int power = (int)floor(canvas->min_log / G_LN10); power * G_LN10 <= canvas->max_log;
         power++) {
        for (size_t i = 0; i < (crowded ? 1 : G_N_ELEMENTS(leads)); i++) {
            double mark = leads[i] * pow(10, power);
            if (log(mark) < canvas->min_log || log(mark) > canvas->max_log)
                continue;
            ShortText label = text_short("%g%s", mark, unit);
            if (draw_width(label.text) > AXIS_WIDTH)
                label = text_short("%ge%d%s", leads[i], power, unit);
            Pen pen = pen_at(left, row_of(canvas, mark));
            pen_format(&pen, STYLE_DIM, "%*s┤", AXIS_WIDTH, label.text);
        }
    }

    Pen line = pen_at(below, 0);
    line.x += AXIS_WIDTH;
    pen_text(&line, STYLE_DIM, "└");
    pen_repeat(&line, STYLE_DIM, "─", canvas->rect.width);
    /* A power of two gives round numbers of MiB or GiB. */
    enum { LABEL_ROOM = 10 };
    double step =
        exp2(ceil(log2((canvas->max_bytes - canvas->min_bytes) * LABEL_ROOM / canvas->rect.width)));
    for (int64_t mark = (int64_t)ceil(canvas->min_bytes / step);
         (double)mark * step <= canvas->max_bytes; mark++) {
        ShortText label = text_bytes((uint64_t)((double)mark * step));
        int x = canvas->rect.x + column_of(canvas, (double)mark * step),
            width = draw_width(label.text);
        Pen tick = pen_at(below, 0), text = pen_at(below, 1);
        tick.x = x;
        text.x = MIN(x - width / 2, text.end - width);
        pen_text(&tick, STYLE_DIM, "┬");
        pen_text(&text, STYLE_DIM, label.text);
    }
}

/* The curve falls to the right, so a label has most room above right and below left. */
static void draw_label(Canvas *canvas, const PlotPoint *point)
{
    int width = draw_width(point->label), column = column_of(canvas, point->bytes),
        row = row_of(canvas, point->loss);
    const int places[][2] = {{column + 2, row},
                             {column - width - 1, row},
                             {column + 1, row - 1},
                             {column - width, row + 1}};
    bool may_cross_curve = point->style == STYLE_SELECTED;
    /* In a small plot, a label on another row could be taken for another point's. */
    bool may_leave_row = may_cross_curve || canvas->rect.height >= ROWS_FOR_LOOSE_LABELS;
    for (size_t i = 0; i < G_N_ELEMENTS(places) && (may_leave_row || places[i][1] == row); i++) {
        int x = places[i][0], y = places[i][1];
        bool fits = x >= 1 && x + width <= canvas->rect.width && y >= 0 && y < canvas->rect.height;
        for (int at = x - 1; fits && at <= MIN(x + width, canvas->rect.width - 1); at++) {
            int cell = y * canvas->rect.width + at;
            fits = !canvas->taken[cell] &&
                   (may_cross_curve || at < x || at == x + width || !canvas->dots[cell]);
        }
        if (!fits)
            continue;
        for (int at = x; at < x + width; at++)
            canvas->taken[y * canvas->rect.width + at] = true;
        Pen pen = pen_in(canvas, x, y);
        pen_text(&pen, point->style == STYLE_ACCENT ? STYLE_DIM : point->style, point->label);
        return;
    }
}

void plot_draw(Rect area, const PlotPoint *points, size_t count, const char *unit)
{
    Rect below = rect_take_bottom(&area, 2), left = rect_take_left(&area, AXIS_WIDTH + 1);
    if (count == 0 || area.width < 8 || area.height < 3)
        return;
    g_autofree uint8_t *dots = g_new0(uint8_t, (size_t)area.width * (size_t)area.height);
    g_autofree bool *taken = g_new0(bool, (size_t)area.width *(size_t)area.height);
    Canvas canvas = {.rect = area, .dots = dots, .taken = taken};
    fit(&canvas, points, count);
    draw_axes(&canvas, left, below, unit);
    draw_curve(&canvas, points, count);

    for (const PlotPoint *point = points; point < points + count; point++) {
        int column = column_of(&canvas, point->bytes), row = row_of(&canvas, point->loss);
        Pen pen = pen_in(&canvas, column, row);
        pen_pieces(&pen, &(Piece){text_short("%s", point->glyph), point->style, 0, point->click},
                   1);
        taken[row * area.width + column] = true;
    }
    for (size_t i = count; i-- > 0;)
        if (points[i].label)
            draw_label(&canvas, &points[i]);
}
