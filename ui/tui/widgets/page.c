#include "tui/widgets/page.h"

#include "tui/widgets/list.h"

typedef struct {
    char *lead, *text;
    Style style;
} Paragraph;

struct Page {
    GArray *paragraphs;
};

static void paragraph_clear(void *pointer)
{
    Paragraph *paragraph = pointer;
    g_free(paragraph->lead);
    g_free(paragraph->text);
}

Page *page_new(void)
{
    Page *page = g_new(Page, 1);
    page->paragraphs = g_array_new(FALSE, FALSE, sizeof(Paragraph));
    g_array_set_clear_func(page->paragraphs, paragraph_clear);
    return page;
}

void page_free(Page *page)
{
    g_array_unref(page->paragraphs);
    g_free(page);
}

void page_add(Page *page, Style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    page_add_led(page, "", style, text);
}

void page_add_led(Page *page, const char *lead, Style style, const char *text)
{
    Paragraph paragraph = {g_strdup(lead), g_strdup(text), style};
    g_array_append_val(page->paragraphs, paragraph);
}

static const Paragraph *paragraph_at(const Page *page, guint index)
{
    return &g_array_index(page->paragraphs, Paragraph, index);
}

static GPtrArray *wrap(const Paragraph *paragraph, int width)
{
    return draw_wrap(paragraph->text, width - draw_width(paragraph->lead));
}

int page_width(const Page *page)
{
    int widest = 0;
    for (guint i = 0; i < page->paragraphs->len; i++) {
        int width =
            draw_width(paragraph_at(page, i)->lead) + draw_width(paragraph_at(page, i)->text);
        widest = MAX(widest, width);
    }
    return widest;
}

int page_height(const Page *page, int width)
{
    int height = 0;
    for (guint i = 0; i < page->paragraphs->len; i++) {
        g_autoptr(GPtrArray) lines = wrap(paragraph_at(page, i), width);
        height += (int)lines->len;
    }
    return height;
}

int page_draw(const Page *page, Rect rect, int *top)
{
    int height = page_height(page, rect.width);
    *top = MAX(MIN(*top, height - rect.height), 0);
    int row = -*top;
    for (guint i = 0; i < page->paragraphs->len && row < rect.height; i++) {
        const Paragraph *paragraph = paragraph_at(page, i);
        g_autoptr(GPtrArray) lines = wrap(paragraph, rect.width);
        for (guint line = 0; line < lines->len; line++) {
            Pen pen = pen_at(rect, row++);
            if (line == 0)
                pen_text(&pen, STYLE_KEY, paragraph->lead);
            else
                pen.x += draw_width(paragraph->lead);
            pen_text(&pen, paragraph->style, lines->pdata[line]);
        }
    }
    return height;
}

bool page_scroll(int *top, Event event, int height)
{
    List lines = {.count = INT32_MAX / 2, .cursor = *top, .page = height};
    bool moved = list_move(&lines, &event);
    *top = lines.cursor;
    return moved;
}
