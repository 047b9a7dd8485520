#include "tui/term/keys.h"

#include "tui/term/draw.h"

#include <curses.h>
#include <string.h>

#define CONTROL(letter) ((letter) - 'A' + 1)
enum { ESCAPE = 27, RUBOUT = 127 };
enum {
    IN_EDITORS = IN_LAYERS | IN_MAP,
    IN_LISTS = IN_SCREENS | IN_MENU | IN_PAGER,
    IN_QUESTIONS = IN_QUESTION | IN_UNSAVED
};

/* clang-format off */
const Binding bindings[] = {
    {ACTION_EXCLUDE, IN_EDITORS, {' '}, 1, "exclude",
     "Keep the selection or the marked rows unquantized, or undo that", NULL},
    {ACTION_TYPE, IN_EDITORS, {'t'}, 1, "type",
     "Choose a type for it, by size and measured error", NULL},
    {ACTION_ACCEPT, IN_LAYERS, {'\r'}, 0, NULL,
     "Fold or unfold a group; choose a tensor's type", NULL},
    {ACTION_TYPE, IN_MAP, {'\r'}, 0, NULL, NULL, NULL},
    {ACTION_VIEW, IN_MAP, {'v'}, 1, "view", "Colour by error, type, size or predicted KL divergence", NULL},
    {ACTION_VIEW, IN_MANIFEST, {'e'}, 1, "export",
     "Show the plan for entrenar, oumi or llama-quantize, for w to write", NULL},
    {ACTION_ACCEPT, IN_TRADEOFFS, {'\r'}, 1, "adopt",
     "Adopt the preset or mix, keeping exclusions, rules and ratio", NULL},
    {ACTION_PIN, IN_TRADEOFFS, {'p'}, 1, "pin", NULL, NULL},
    {ACTION_ACCEPT, IN_SETTINGS, {'\r', ' '}, 1, "change", "Change the value", NULL},
    {ACTION_ADD, IN_SETTINGS, {'a'}, 2, "add", "Add to a list", NULL},
    {ACTION_DELETE, IN_SETTINGS, {'d', -KEY_DC}, 1, "reset",
     "Remove from a list, or go back to the default", NULL},
    {ACTION_RAISE_RATIO, IN_SCREENS, {'+', '='}, 2, "ratio", "Raise or lower the mixed ratio by 5%", "+/-"},
    {ACTION_LOWER_RATIO, IN_SCREENS, {'-', '_'}, 0, NULL, NULL, NULL},
    {ACTION_FINE_RATIO, IN_SCREENS, {'<', '>'}, 0, NULL, "Lower or raise it by 1%", NULL},
    {ACTION_MARK, IN_EDITORS, {'m'}, 6, "mark",
     "Mark or unmark the selection, to change several at once", NULL},
    {ACTION_UNMARK, IN_EDITORS, {'M'}, 0, NULL, "Clear all marks", NULL},
    {ACTION_LEFT, IN_LAYERS, {-KEY_LEFT, 'h'}, 0, NULL, "Fold", NULL},
    {ACTION_RIGHT, IN_LAYERS, {-KEY_RIGHT, 'l'}, 0, NULL, "Unfold", NULL},
    {ACTION_LEFT, IN_MAP, {-KEY_LEFT, 'h'}, 0, NULL,
     "Move left; a role's name selects its whole row", NULL},
    {ACTION_RIGHT, IN_MAP, {-KEY_RIGHT, 'l'}, 0, NULL,
     "Move right; a block's number selects its column", NULL},
    {ACTION_FOLD_ALL, IN_LAYERS, {'*'}, 0, NULL, "Fold or unfold everything", NULL},
    {ACTION_GROUP, IN_LAYERS, {'g', -KEY_F(5)}, 5, "group",
     "Group by block, by role, or not at all", NULL},
    {ACTION_SORT, IN_LAYERS, {'s', -KEY_F(6)}, 8, "sort", "Sort by a column", NULL},
    {ACTION_INVERT, IN_LAYERS, {'I'}, 0, NULL, "Invert the order", NULL},
    {ACTION_SEARCH, IN_LAYERS, {'/', -KEY_F(3)}, 4, "search", "Search as you type", NULL},
    {ACTION_NEXT_MATCH, IN_LAYERS, {'n'}, 0, NULL, "Go to the next match", NULL},
    {ACTION_PREVIOUS_MATCH, IN_LAYERS, {'N'}, 0, NULL, "Go to the previous match", NULL},
    {ACTION_FILTER, IN_LAYERS, {'f', '\\', -KEY_F(4)}, 7, "filter",
     "Filter by name, type or reason", NULL},
    {ACTION_CANCEL, IN_LAYERS, {ESCAPE}, 0, NULL, "Clear the filter", NULL},
    {ACTION_SCREEN, IN_SCREENS, {'1', '2', '3', '4', '5'}, 0, NULL, "Go to a screen", "1-5"},
    {ACTION_NEXT_SCREEN, IN_SCREENS, {'\t'}, 0, NULL, "Go to the next screen", NULL},
    {ACTION_PREVIOUS_SCREEN, IN_SCREENS, {-KEY_BTAB}, 0, NULL, "Go to the previous screen", NULL},
    {ACTION_PRESET, IN_SCREENS, {'T'}, 9, "preset", "Choose the preset", NULL},
    {ACTION_PIN, IN_SCREENS, {'p'}, 0, NULL,
     "Pin the plan, to compare later ones with; again to unpin", NULL},
    {ACTION_UNDO, IN_SCREENS, {'u'}, 3, "undo", "Undo", NULL},
    {ACTION_REDO, IN_SCREENS, {'U', CONTROL('R')}, 10, "redo", "Redo", NULL},
    {ACTION_BUDGET, IN_SCREENS, {'b'}, 6, "budget",
     "Name a size, and get the best mix of types that fits it", NULL},
    {ACTION_STEP_BUDGET, IN_SCREENS, {'[', ']'}, 0, NULL, "Lower or raise the budget", NULL},
    {ACTION_FINE_BUDGET, IN_SCREENS, {'{', '}'}, 0, NULL, "Lower or raise it a little", NULL},
    {ACTION_DROP_BUDGET, IN_SCREENS, {'B'}, 0, NULL, "Turn the budget off", NULL},
    {ACTION_UPGRADES, IN_SCREENS, {'c'}, 7, "changes",
     "List the changes that buy the most for the fewest bytes", NULL},
    {ACTION_WRITE, IN_SCREENS, {'w'}, 0, "write", "Write the plan as a manifest", NULL},
    {ACTION_RUN, IN_SCREENS, {'r'}, 0, "run", "Run the conversion", NULL},
    {ACTION_OPEN, IN_SCREENS, {'o'}, 11, "open", "Open another model or plan", NULL},
    {ACTION_MEASURE_KLD, IN_SCREENS, {'K'}, 5, "KLD",
     "Measure the plan's KL divergence in the background; again to cancel", NULL},
    {ACTION_SENSITIVITY, IN_SCREENS, {'S'}, 0, NULL,
     "Measure each matrix's sensitivity, to predict KL divergence; again to cancel", NULL},
    {ACTION_WEIGHT_ERRORS, IN_SCREENS, {'A'}, 0, NULL,
     "Weigh errors by activations, from the importance matrix, or go back", NULL},
    {ACTION_PAUSE, IN_SCREENS, {'z'}, 0, NULL, "Pause or resume measuring", NULL},
    {ACTION_WARNINGS, IN_SCREENS, {'!'}, 0, NULL, "Show the warnings", NULL},
    {ACTION_HELP, IN_SCREENS, {'?', -KEY_F(1)}, 0, "help", "Show this help", NULL},
    {ACTION_QUIT, IN_SCREENS, {'q', -KEY_F(10), CONTROL('C')}, 0, "quit", "Quit", NULL},

    {ACTION_DOWN, IN_MENU | IN_PICKER, {-KEY_DOWN}, 1, "move", NULL, "↑↓"},
    {ACTION_DOWN, IN_PAGER, {-KEY_DOWN}, 1, "scroll", NULL, "↑↓"},
    {ACTION_UP, IN_PICKER, {-KEY_UP}, 0, NULL, NULL, NULL},
    {ACTION_PAGE_UP, IN_PICKER, {-KEY_PPAGE}, 0, NULL, NULL, NULL},
    {ACTION_PAGE_DOWN, IN_PICKER, {-KEY_NPAGE}, 0, NULL, NULL, NULL},
    {ACTION_UP, IN_LISTS, {-KEY_UP, 'k'}, 0, NULL, "Move up", NULL},
    {ACTION_DOWN, IN_LISTS, {-KEY_DOWN, 'j'}, 0, NULL, "Move down", NULL},
    {ACTION_PAGE_UP, IN_LISTS, {-KEY_PPAGE, CONTROL('U')}, 0, NULL, "Move a page up", NULL},
    {ACTION_PAGE_DOWN, IN_LISTS, {-KEY_NPAGE, CONTROL('D')}, 0, NULL, "Move a page down", NULL},
    {ACTION_HOME, IN_LISTS, {-KEY_HOME}, 0, NULL, "Go to the start", NULL},
    {ACTION_END, IN_LISTS, {-KEY_END, 'G'}, 0, NULL, "Go to the end", NULL},
    {ACTION_REPAINT, ~0U, {CONTROL('L')}, 0, NULL, "Repaint the terminal", NULL},

    {ACTION_ACCEPT, IN_MENU, {'\r', ' '}, 0, "choose", NULL, NULL},
    {ACTION_ACCEPT, IN_LIVE_PROMPT | IN_PROMPT | IN_PATH_PROMPT, {'\r'}, 0, "accept", NULL, NULL},
    {ACTION_ACCEPT, IN_PICKER, {'\r'}, 0, "open", NULL, NULL},
    {ACTION_COMPLETE, IN_PATH_PROMPT | IN_PICKER, {'\t'}, 0, "complete", NULL, NULL},
    {ACTION_LEFT, IN_FIELDS, {-KEY_LEFT}, 0, NULL, NULL, NULL},
    {ACTION_RIGHT, IN_FIELDS, {-KEY_RIGHT}, 0, NULL, NULL, NULL},
    {ACTION_HOME, IN_FIELDS, {-KEY_HOME, CONTROL('A')}, 0, NULL, NULL, NULL},
    {ACTION_END, IN_FIELDS, {-KEY_END, CONTROL('E')}, 0, NULL, NULL, NULL},
    {ACTION_BACKSPACE, IN_FIELDS, {-KEY_BACKSPACE, RUBOUT, CONTROL('H')}, 0, NULL, NULL, NULL},
    {ACTION_DELETE, IN_FIELDS, {-KEY_DC, CONTROL('D')}, 0, NULL, NULL, NULL},
    {ACTION_ERASE_WORD, IN_FIELDS, {CONTROL('W')}, 2, "erase word", NULL, NULL},
    {ACTION_ERASE_LINE, IN_FIELDS, {CONTROL('U')}, 1, "clear", NULL, NULL},
    {ACTION_CANCEL, IN_FIELDS | IN_RUN, {ESCAPE, CONTROL('C')}, 0, "cancel", NULL, NULL},
    {ACTION_CANCEL, IN_RUN, {'q'}, 0, NULL, NULL, NULL},
    {ACTION_CANCEL, IN_MENU, {ESCAPE, 'q', CONTROL('C')}, 0, "cancel", NULL, NULL},
    {ACTION_CANCEL, IN_PAGER, {ESCAPE, 'q', '\r', '?', CONTROL('C')}, 0, "close", NULL, NULL},
    {ACTION_WRITE, IN_UNSAVED, {'w'}, 0, "write it first", NULL, NULL},
    {ACTION_ACCEPT, IN_QUESTIONS, {'y', 'Y'}, 0, "yes", NULL, NULL},
    {ACTION_CANCEL, IN_QUESTIONS, {'n', 'N', ESCAPE, CONTROL('C')}, 0, "no", NULL, NULL},
    {ACTION_ACCEPT, IN_RECOVERY, {'y', 'Y'}, 0, "restore", NULL, NULL},
    {ACTION_DELETE, IN_RECOVERY, {'d'}, 0, "discard", NULL, NULL},
    {ACTION_CANCEL, IN_RECOVERY, {'n', 'N', ESCAPE, CONTROL('C')}, 0, "not now", NULL, NULL},
    {ACTION_NONE, 0, {0}, 0, NULL, NULL, NULL},
};
/* clang-format on */

static Event keys_event(KeyContext context, KeyCode key)
{
    if (key == '\n' || key == -KEY_ENTER)
        key = '\r';
    for (const Binding *binding = bindings; binding->action; binding++)
        for (int i = 0; i < (int)G_N_ELEMENTS(binding->keys) && binding->keys[i]; i++)
            if (binding->contexts & context && binding->keys[i] == key)
                return (Event){binding->action, i};
    bool typed = context & IN_FIELDS && key > 0 && !g_unichar_iscntrl((gunichar)key);
    return (Event){typed ? ACTION_CHARACTER : ACTION_NONE, key};
}

enum { NO_KEY = 0, LONGEST_CHARACTER = 4 };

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

static ShortText key_label(KeyCode key)
{
    static const struct {
        KeyCode key;
        const char *name;
    } names[] = {{' ', "Space"},       {'\r', "Enter"},         {'\t', "Tab"},
                 {ESCAPE, "Esc"},      {-KEY_UP, "Up"},         {-KEY_DOWN, "Down"},
                 {-KEY_LEFT, "Left"},  {-KEY_RIGHT, "Right"},   {-KEY_PPAGE, "PgUp"},
                 {-KEY_NPAGE, "PgDn"}, {-KEY_HOME, "Home"},     {-KEY_END, "End"},
                 {-KEY_DC, "Del"},     {-KEY_BTAB, "Shift-Tab"}};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (names[i].key == key)
            return text_short("%s", names[i].name);
    if (key < 0)
        return text_short("F%d", -key - KEY_F0);
    return key < ' ' ? text_short("Ctrl-%c", key - CONTROL('A') + 'A') : text_short("%c", key);
}

ShortText keys_label(const Binding *binding, bool all)
{
    if (binding->label)
        return text_short("%s", binding->label);
    ShortText label = key_label(binding->keys[0]);
    for (size_t i = 1; all && i < G_N_ELEMENTS(binding->keys) && binding->keys[i]; i++)
        label = text_short("%s %s", label.text, key_label(binding->keys[i]).text);
    return label;
}
