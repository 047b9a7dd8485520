#include "tui/widgets/list.h"

static void keep_inside(List *list)
{
    list->cursor = MAX(MIN(list->cursor, list->count - 1), 0);
}

bool list_move(List *list, Event *event)
{
    switch (event->action) {
    case ACTION_UP:
        list->cursor--;
        break;
    case ACTION_DOWN:
        list->cursor++;
        break;
    case ACTION_PAGE_UP:
    case ACTION_PAGE_DOWN: {
        int rows = event->action == ACTION_PAGE_UP ? -list->page : list->page;
        list->cursor += rows;
        list->top += rows;
        break;
    }
    case ACTION_HOME:
        list->cursor = 0;
        break;
    case ACTION_END:
        list->cursor = list->count - 1;
        break;
    case ACTION_POINT:
        if (event->argument == list->cursor) {
            event->action = ACTION_ACCEPT;
            return false;
        }
        list->cursor = event->argument;
        break;
    default:
        return false;
    }
    keep_inside(list);
    return true;
}

void list_draw_scroll_bar(Rect rect, int top, int count)
{
    if (count <= rect.height)
        return;
    Rect bar = rect_take_right(&rect, 1);
    int length = MAX(bar.height * bar.height / count, 1);
    int start = (int)((int64_t)(bar.height - length) * top / (count - bar.height));
    for (int row = start; row < start + length; row++) {
        Pen pen = pen_at(bar, row);
        pen_text(&pen, STYLE_DIM, "┃");
    }
}

int list_show(List *list, Rect rect)
{
    keep_inside(list);
    list->page = MAX(rect.height, 1);
    list->top = CLAMP(list->top, list->cursor - list->page + 1, list->cursor);
    list->top = MAX(MIN(list->top, list->count - list->page), 0);
    int end = MIN(list->top + rect.height, list->count);
    for (int row = list->top; row < end; row++)
        draw_target((Rect){rect.x, rect.y + row - list->top, rect.width, 1}, ACTION_POINT, row);
    list_draw_scroll_bar(rect, list->top, list->count);
    return end;
}

Pen list_pen(const List *list, Rect rect, int row)
{
    rect_take_right(&rect, 1);
    Pen pen = pen_row(rect, row - list->top, row == list->cursor);
    pen.x++;
    return pen;
}
