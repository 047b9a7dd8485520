#include "tui/widgets/field.h"

#include "session/source_list.h"

#include <string.h>

void field_start(TextField *field, const char *suggestion)
{
    *field = (TextField){g_string_new(suggestion), strlen(suggestion), *suggestion != '\0'};
}

void field_clear(TextField *field)
{
    g_string_free(field->text, TRUE);
}

void field_set(TextField *field, const char *text)
{
    *field = (TextField){g_string_assign(field->text, text), strlen(text), false};
}

/* A path need not be valid UTF-8, and these two step over whatever is there. */
static size_t before(const TextField *field, size_t at)
{
    const char *previous = g_utf8_find_prev_char(field->text->str, field->text->str + at);
    return previous ? (size_t)(previous - field->text->str) : 0;
}

static size_t after(const TextField *field, size_t at)
{
    const char *text = field->text->str;
    return text[at] ? (size_t)(g_utf8_find_next_char(text + at, NULL) - text) : at;
}

static void erase(TextField *field, size_t start, size_t end)
{
    g_string_erase(field->text, (gssize)start, (gssize)(end - start));
    field->caret = start;
}

static size_t word_start(const TextField *field)
{
    size_t start = before(field, field->caret);
    while (start > 0 && !strchr("/ ", field->text->str[start - 1]))
        start--;
    return start;
}

bool field_edit(TextField *field, Event event)
{
    switch (event.action) {
    case ACTION_CHARACTER:
        if (field->suggested)
            field_set(field, "");
        g_string_insert_unichar(field->text, (gssize)field->caret, (gunichar)event.argument);
        field->caret = after(field, field->caret);
        break;
    case ACTION_LEFT:
        field->caret = before(field, field->caret);
        break;
    case ACTION_RIGHT:
        field->caret = after(field, field->caret);
        break;
    case ACTION_HOME:
    case ACTION_END:
        field->caret = event.action == ACTION_HOME ? 0 : field->text->len;
        break;
    case ACTION_BACKSPACE:
        erase(field, before(field, field->caret), field->caret);
        break;
    case ACTION_DELETE:
        erase(field, field->caret, after(field, field->caret));
        break;
    case ACTION_ERASE_WORD:
        erase(field, word_start(field), field->caret);
        break;
    case ACTION_ERASE_LINE:
        field_set(field, "");
        break;
    default:
        return false;
    }
    field->suggested = false;
    return true;
}

void field_draw(const TextField *field, Pen *pen)
{
    Style style = field->suggested ? STYLE_SELECTED : STYLE_PLAIN;
    g_autofree char *left = g_strndup(field->text->str, field->caret);
    if (pen_room(pen) < 2)
        return;
    pen_tail(pen, style, MIN(draw_width(left), pen_room(pen) - 1), left);
    draw_text_cursor(--pen->x, pen->y);
    pen_text(pen, style, field->text->str + field->caret);
}

char *field_complete_path(TextField *field)
{
    const char *typed, *first = NULL;
    g_autoptr(GPtrArray) names = folder_names(field->text->str, &typed);
    GString *possible = g_string_new(NULL);
    size_t shared = 0;
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        if (!g_str_has_prefix(name, typed))
            continue;
        if (!first) {
            first = name;
            shared = strlen(name);
        }
        /* The common prefix must not end inside a UTF-8 character. */
        while (strncmp(first, name, shared) != 0 || (shared > 0 && (first[shared] & 0xC0) == 0x80))
            shared--;
        g_string_append_printf(possible, "%s  ", name);
    }
    if (first) {
        g_autofree char *completed = g_strdup_printf("%.*s%.*s", (int)(typed - field->text->str),
                                                     field->text->str, (int)shared, first);
        field_set(field, completed);
    }
    return g_string_free(possible, FALSE);
}
