#include "tui/keys.h"

#include <curses.h>

#define CONTROL(letter) ((letter) - 'A' + 1)
enum { ESCAPE = 27, RUBOUT = 127 };
enum {
    IN_EDITORS = IN_LAYERS | IN_MAP,
    IN_LISTS = IN_SCREENS | IN_MENU | IN_PAGER,
    IN_QUESTIONS = IN_QUESTION | IN_UNSAVED
};

/* clang-format off */
const Binding bindings[] = {
    {ACTION_EXCLUDE, IN_EDITORS, {' '}, "Exclude or include the selection, or the marked rows", "exclude", 1, NULL},
    {ACTION_TYPE, IN_EDITORS, {'t'}, "Choose a type for it, by size and measured error", "type", 1, NULL},
    {ACTION_ACCEPT, IN_LAYERS, {'\r'}, "Fold or unfold a group; choose a tensor's type", NULL, 0, NULL},
    {ACTION_TYPE, IN_MAP, {'\r'}, NULL, NULL, 0, NULL},
    {ACTION_VIEW, IN_MAP, {'v'}, "Colour by error, type or size", "view", 1, NULL},
    {ACTION_ACCEPT, IN_TRADEOFFS, {'\r'}, "Adopt the choice, keeping exclusions, rules and ratio", "adopt", 1, NULL},
    {ACTION_PIN, IN_TRADEOFFS, {'p'}, NULL, "pin", 1, NULL},
    {ACTION_ACCEPT, IN_SETTINGS, {'\r', ' '}, "Change the value", "change", 1, NULL},
    {ACTION_ADD, IN_SETTINGS, {'a'}, "Add to a list", "add", 2, NULL},
    {ACTION_DELETE, IN_SETTINGS, {'d', -KEY_DC}, "Remove from a list, or go back to the default", "reset", 1, NULL},
    {ACTION_RAISE, IN_SCREENS, {'+', '='}, "Raise or lower the mixed ratio", "ratio", 2, "+/-"},
    {ACTION_LOWER, IN_SCREENS, {'-', '_'}, NULL, NULL, 0, NULL},
    {ACTION_MARK, IN_EDITORS, {'m'}, "Mark or unmark the selection, to change several at once", "mark", 6, NULL},
    {ACTION_UNMARK, IN_EDITORS, {'M'}, "Clear all marks", NULL, 0, NULL},
    {ACTION_LEFT, IN_LAYERS, {-KEY_LEFT, 'h'}, "Fold", NULL, 0, NULL},
    {ACTION_RIGHT, IN_LAYERS, {-KEY_RIGHT, 'l'}, "Unfold", NULL, 0, NULL},
    {ACTION_LEFT, IN_MAP, {-KEY_LEFT, 'h'}, "Move left; a role's name selects its whole row", NULL, 0, NULL},
    {ACTION_RIGHT, IN_MAP, {-KEY_RIGHT, 'l'}, "Move right; a block's number selects its column", NULL, 0, NULL},
    {ACTION_FOLD_ALL, IN_LAYERS, {'*'}, "Fold or unfold everything", NULL, 0, NULL},
    {ACTION_GROUP, IN_LAYERS, {'g', -KEY_F(5)}, "Group by block, by role, or not at all", "group", 5, NULL},
    {ACTION_SORT, IN_LAYERS, {'s', -KEY_F(6)}, "Sort by a column", "sort", 8, NULL},
    {ACTION_INVERT, IN_LAYERS, {'I'}, "Invert the order", NULL, 0, NULL},
    {ACTION_SEARCH, IN_LAYERS, {'/', -KEY_F(3)}, "Search as you type", "search", 4, NULL},
    {ACTION_NEXT_MATCH, IN_LAYERS, {'n'}, "Go to the next match", NULL, 0, NULL},
    {ACTION_PREVIOUS_MATCH, IN_LAYERS, {'N'}, "Go to the previous match", NULL, 0, NULL},
    {ACTION_FILTER, IN_LAYERS, {'f', '\\', -KEY_F(4)}, "Filter by name, type or reason", "filter", 7, NULL},
    {ACTION_CANCEL, IN_LAYERS, {ESCAPE}, "Clear the filter", NULL, 0, NULL},
    {ACTION_SCREEN, IN_SCREENS, {'1', '2', '3', '4', '5'}, "Go to a screen", NULL, 0, "1-5"},
    {ACTION_NEXT_SCREEN, IN_SCREENS, {'\t'}, "Go to the next screen", NULL, 0, NULL},
    {ACTION_PREVIOUS_SCREEN, IN_SCREENS, {-KEY_BTAB}, "Go to the previous screen", NULL, 0, NULL},
    {ACTION_PRESET, IN_SCREENS, {'T'}, "Choose the preset", "preset", 9, NULL},
    {ACTION_PIN, IN_SCREENS, {'p'}, "Pin the plan, to compare later ones with; again to unpin", NULL, 0, NULL},
    {ACTION_UNDO, IN_SCREENS, {'u'}, "Undo", "undo", 3, NULL},
    {ACTION_REDO, IN_SCREENS, {'U', CONTROL('R')}, "Redo", "redo", 10, NULL},
    {ACTION_WRITE, IN_SCREENS, {'w'}, "Write the plan as a manifest", "write", 0, NULL},
    {ACTION_RUN, IN_SCREENS, {'r'}, "Run the conversion", "run", 0, NULL},
    {ACTION_OPEN, IN_SCREENS, {'o'}, "Open another model or plan", "open", 11, NULL},
    {ACTION_PAUSE, IN_SCREENS, {'z'}, "Pause or resume measuring", NULL, 0, NULL},
    {ACTION_WARNINGS, IN_SCREENS, {'!'}, "Show the warnings", NULL, 0, NULL},
    {ACTION_HELP, IN_SCREENS, {'?', -KEY_F(1)}, "Show this help", "help", 0, NULL},
    {ACTION_QUIT, IN_SCREENS, {'q', -KEY_F(10), CONTROL('C')}, "Quit", "quit", 0, NULL},

    {ACTION_DOWN, IN_MENU | IN_PICKER, {-KEY_DOWN}, NULL, "move", 1, "↑↓"},
    {ACTION_DOWN, IN_PAGER, {-KEY_DOWN}, NULL, "scroll", 1, "↑↓"},
    {ACTION_UP, IN_PICKER, {-KEY_UP}, NULL, NULL, 0, NULL},
    {ACTION_PAGE_UP, IN_PICKER, {-KEY_PPAGE}, NULL, NULL, 0, NULL},
    {ACTION_PAGE_DOWN, IN_PICKER, {-KEY_NPAGE}, NULL, NULL, 0, NULL},
    {ACTION_UP, IN_LISTS, {-KEY_UP, 'k'}, "Move up", NULL, 0, NULL},
    {ACTION_DOWN, IN_LISTS, {-KEY_DOWN, 'j'}, "Move down", NULL, 0, NULL},
    {ACTION_PAGE_UP, IN_LISTS, {-KEY_PPAGE, CONTROL('U')}, "Move a page up", NULL, 0, NULL},
    {ACTION_PAGE_DOWN, IN_LISTS, {-KEY_NPAGE, CONTROL('D')}, "Move a page down", NULL, 0, NULL},
    {ACTION_HOME, IN_LISTS, {-KEY_HOME}, "Go to the start", NULL, 0, NULL},
    {ACTION_END, IN_LISTS, {-KEY_END, 'G'}, "Go to the end", NULL, 0, NULL},
    {ACTION_REPAINT, ~0U, {CONTROL('L')}, "Repaint the terminal", NULL, 0, NULL},

    {ACTION_ACCEPT, IN_MENU, {'\r', ' '}, NULL, "choose", 0, NULL},
    {ACTION_ACCEPT, IN_LIVE_PROMPT | IN_PROMPT | IN_PATH_PROMPT, {'\r'}, NULL, "accept", 0, NULL},
    {ACTION_ACCEPT, IN_PICKER, {'\r'}, NULL, "open", 0, NULL},
    {ACTION_COMPLETE, IN_PATH_PROMPT | IN_PICKER, {'\t'}, NULL, "complete", 0, NULL},
    {ACTION_LEFT, IN_FIELDS, {-KEY_LEFT}, NULL, NULL, 0, NULL},
    {ACTION_RIGHT, IN_FIELDS, {-KEY_RIGHT}, NULL, NULL, 0, NULL},
    {ACTION_HOME, IN_FIELDS, {-KEY_HOME, CONTROL('A')}, NULL, NULL, 0, NULL},
    {ACTION_END, IN_FIELDS, {-KEY_END, CONTROL('E')}, NULL, NULL, 0, NULL},
    {ACTION_BACKSPACE, IN_FIELDS, {-KEY_BACKSPACE, RUBOUT, CONTROL('H')}, NULL, NULL, 0, NULL},
    {ACTION_DELETE, IN_FIELDS, {-KEY_DC, CONTROL('D')}, NULL, NULL, 0, NULL},
    {ACTION_ERASE_WORD, IN_FIELDS, {CONTROL('W')}, NULL, "erase word", 2, NULL},
    {ACTION_ERASE_LINE, IN_FIELDS, {CONTROL('U')}, NULL, "clear", 1, NULL},
    {ACTION_CANCEL, IN_FIELDS | IN_RUN, {ESCAPE, CONTROL('C')}, NULL, "cancel", 0, NULL},
    {ACTION_CANCEL, IN_RUN, {'q'}, NULL, NULL, 0, NULL},
    {ACTION_CANCEL, IN_MENU, {ESCAPE, 'q', CONTROL('C')}, NULL, "cancel", 0, NULL},
    {ACTION_CANCEL, IN_PAGER, {ESCAPE, 'q', '\r', '?', CONTROL('C')}, NULL, "close", 0, NULL},
    {ACTION_WRITE, IN_UNSAVED, {'w'}, NULL, "write it first", 0, NULL},
    {ACTION_ACCEPT, IN_QUESTIONS, {'y', 'Y'}, NULL, "yes", 0, NULL},
    {ACTION_CANCEL, IN_QUESTIONS, {'n', 'N', ESCAPE, CONTROL('C')}, NULL, "no", 0, NULL},
    {ACTION_NONE, 0, {0}, NULL, NULL, 0, NULL},
};
/* clang-format on */

Event keys_event(Context context, Key key)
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

static ShortText key_label(Key key)
{
    static const struct {
        Key key;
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
