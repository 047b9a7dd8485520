/* The dialogs that are read or chosen from; prompt.c has those that are typed in. */
#include "tui/widgets/dialogs.h"

#include "tui/widgets/list.h"

enum { COMFORTABLE_WIDTH = 84, BOX_MARGINS = 4 };

typedef struct {
    Dialog dialog;
    char *title;
    Page *page;
    int top, height;
    AnswerCallback *answered; /* or NULL */
    Closure closure;
} PageDialog;

static void draw_page(App *app G_GNUC_UNUSED, Dialog *dialog, Rect area)
{
    PageDialog *self = (PageDialog *)dialog;
    int wanted = MAX(page_width(self->page), draw_width(self->title) + 2);
    int width = MIN(wanted, MIN(COMFORTABLE_WIDTH, area.width - BOX_MARGINS));
    Rect inside = draw_box(area, width, page_height(self->page, width), self->title);
    self->height = inside.height;
    int height = page_draw(self->page, inside, &self->top);
    inside.width++;
    list_draw_scroll_bar(inside, self->top, height);
}

static void handle_page(App *app, Dialog *dialog, Event event)
{
    PageDialog *self = (PageDialog *)dialog;
    if (page_scroll(&self->top, event, self->height))
        return;
    app_close_dialog(app, dialog);
    if (self->answered)
        self->answered(app, event.action, self->closure.data);
}

static void destroy_page(Dialog *dialog)
{
    PageDialog *self = (PageDialog *)dialog;
    closure_clear(&self->closure);
    page_free(self->page);
    g_free(self->title);
    g_free(self);
}

static PageDialog *open_page(App *app, KeyContext context, const char *title, Page *page)
{
    PageDialog *self = g_new(PageDialog, 1);
    *self = (PageDialog){{context, draw_page, handle_page, destroy_page, NULL},
                         .title = g_strdup(title),
                         .page = page};
    app_open_dialog(app, &self->dialog);
    return self;
}

void dialog_page(App *app, const char *title, Page *page)
{
    open_page(app, IN_PAGER, title, page);
}

void dialog_question(App *app, KeyContext context, const char *title, const char *question,
                     AnswerCallback *answered, Closure closure)
{
    Page *page = page_new();
    page_add(page, STYLE_PLAIN, "%s", question);
    page_add(page, STYLE_PLAIN, "%s", "");
    for (const Binding *binding = bindings; binding->action; binding++)
        if (binding->contexts & context && binding->hint)
            page_add_led(page, text_short("  %s  ", keys_label(binding, false).text).text,
                         STYLE_PLAIN, binding->hint);
    PageDialog *self = open_page(app, context, title, page);
    self->answered = answered;
    self->closure = closure;
}

typedef struct {
    Dialog dialog;
    Menu menu;
    char *title;
    List list;
} MenuDialog;

static void draw_menu(App *app, Dialog *dialog, Rect area)
{
    MenuDialog *self = (MenuDialog *)dialog;
    const Menu *menu = &self->menu;
    int width = MAX(menu->width, draw_width(self->title) + 2);
    Rect inside = draw_box(area, width, menu->count + (menu->draw_heading != NULL), self->title);
    if (menu->draw_heading) {
        Pen pen = pen_at(rect_take_top(&inside, 1), 0);
        menu->draw_heading(&pen);
    }
    /* A list keeps its own margins. */
    inside.x--;
    inside.width += 2;
    for (int end = list_show(&self->list, inside), row = self->list.top; row < end; row++) {
        Pen pen = list_pen(&self->list, inside, row);
        menu->draw_row(app, &pen, row, menu->closure.data);
    }
}

static void handle_menu(App *app, Dialog *dialog, Event event)
{
    MenuDialog *self = (MenuDialog *)dialog;
    if (list_move(&self->list, &event) ||
        (event.action != ACTION_ACCEPT && event.action != ACTION_CANCEL))
        return;
    app_close_dialog(app, dialog);
    if (event.action == ACTION_ACCEPT)
        self->menu.chosen(app, self->list.cursor, self->menu.closure.data);
}

static void destroy_menu(Dialog *dialog)
{
    MenuDialog *self = (MenuDialog *)dialog;
    closure_clear(&self->menu.closure);
    g_free(self->title);
    g_free(self);
}

void dialog_menu(App *app, const Menu *menu)
{
    MenuDialog *self = g_new(MenuDialog, 1);
    *self = (MenuDialog){{IN_MENU, draw_menu, handle_menu, destroy_menu, NULL},
                         *menu,
                         g_strdup(menu->title),
                         {.count = menu->count, .cursor = menu->cursor}};
    app_open_dialog(app, &self->dialog);
}
