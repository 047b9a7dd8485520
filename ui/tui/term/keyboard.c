#include "tui/term/keyboard.h"

#include "tui/term/draw.h"

#include <curses.h>
#include <string.h>

enum { ESCAPE = 27, NO_KEY = 0, LONGEST_CHARACTER = 4 };

/* Between a terminal's marks for the start and the end of a paste. */
static bool pasting;

static Event read_mouse(void)
{
    MEVENT mouse;
    if (getmouse(&mouse) != OK)
        return (Event){ACTION_NONE, 0};
    if (mouse.bstate & (BUTTON4_PRESSED | BUTTON5_PRESSED))
        return (Event){mouse.bstate & BUTTON4_PRESSED ? ACTION_UP : ACTION_DOWN, 0};
    return mouse.bstate & BUTTON1_PRESSED ? draw_target_at(mouse.x, mouse.y)
                                          : (Event){ACTION_NONE, 0};
}

/* A sequence that the terminal's description lacks must not be taken for the keys that spell it.
 * An arrow with Shift or Ctrl counts as the arrow. */
static KeyCode read_sequence(void)
{
    static const char finals[] = "ABCDHF";
    static const KeyCode keys[] = {-KEY_UP, -KEY_DOWN, -KEY_RIGHT, -KEY_LEFT, -KEY_HOME, -KEY_END};
    int byte = getch();
    if (byte != '[' && byte != 'O') {
        if (byte != ERR)
            ungetch(byte);
        pasting = false;
        return ESCAPE;
    }
    g_autoptr(GString) parameters = g_string_new(NULL);
    while ((byte = getch()) >= ' ' && byte < '@')
        g_string_append_c(parameters, (char)byte);
    if (byte == '~')
        pasting = g_str_equal(parameters->str, "200");
    const char *final = byte > 0 && byte < 0x80 ? strchr(finals, byte) : NULL;
    return final ? keys[final - finals] : NO_KEY;
}

/* Paths are UTF-8 whatever the locale says, so curses is not asked to decode them. */
static KeyCode read_character(int first)
{
    char bytes[LONGEST_CHARACTER] = {(char)first};
    int length = MIN(g_utf8_skip[first], LONGEST_CHARACTER);
    for (int i = 1; i < length; i++) {
        int byte = getch();
        /* In text of another encoding, this is the next key or the mark that ends a paste. */
        if (byte < 0x80 || byte >= 0xC0) {
            if (byte != ERR)
                ungetch(byte);
            return NO_KEY;
        }
        bytes[i] = (char)byte;
    }
    gunichar character = g_utf8_get_char_validated(bytes, length);
    return g_unichar_validate(character) ? (KeyCode)character : NO_KEY;
}

bool keyboard_read(KeyContext context, Event *event)
{
    int code = getch();
    if (code == ERR)
        return false;
    if (code == KEY_MOUSE) {
        *event = read_mouse();
        return true;
    }
    KeyCode key = -code;
    if (code == ESCAPE)
        key = read_sequence();
    else if (code < KEY_MIN)
        key = read_character(code);
    *event = keys_event(context, key);
    /* In pasted text, line breaks submit nothing and letters are not commands. */
    if (pasting && event->action != ACTION_CHARACTER)
        event->action = ACTION_NONE;
    return true;
}
