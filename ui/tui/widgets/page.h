/* Paragraphs that wrap and scroll. */
#pragma once

#include "tui/term/draw.h"

typedef struct Page Page;

Page *page_new(void);
void page_free(Page *page);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Page, page_free)

void page_add(Page *page, Style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* A paragraph that hangs beside a lead, such as the name of a key. */
void page_add_led(Page *page, const char *lead, Style style, const char *text);

/* The width at which nothing wraps, and the height at some width. */
int page_width(const Page *page);
int page_height(const Page *page, int width);

/* Draws from line `*top`, which it first brings into range. Returns the page's height. */
int page_draw(const Page *page, Rect rect, int *top);
/* Moves `*top` for a movement key, and says whether the event was one. */
bool page_scroll(int *top, Event event, int height);
