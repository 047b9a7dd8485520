/* The one table of keys. It decides what a key does, and the key bar and the help are drawn from
 * it. */
#pragma once

#include "base/text.h"

typedef enum {
    ACTION_NONE,
    ACTION_CHARACTER,  /* typed into a field; the argument is the character */
    ACTION_POINT,      /* a click; the argument says on what */
    ACTION_SET_RATIO,  /* a click on the slider; the argument is a percentage */
    ACTION_SET_BUDGET, /* likewise, on the budget's */
    ACTION_SORT_BY,    /* a click on a heading */
    ACTION_UP,
    ACTION_DOWN,
    ACTION_LEFT,
    ACTION_RIGHT,
    ACTION_PAGE_UP,
    ACTION_PAGE_DOWN,
    ACTION_HOME,
    ACTION_END,
    ACTION_ACCEPT,
    ACTION_CANCEL,
    ACTION_SCREEN, /* the argument is its position */
    ACTION_NEXT_SCREEN,
    ACTION_PREVIOUS_SCREEN,
    ACTION_RAISE_RATIO,
    ACTION_LOWER_RATIO,
    ACTION_FINE_RATIO,  /* the argument is 0 for down and 1 for up */
    ACTION_STEP_BUDGET, /* likewise, as for the next */
    ACTION_FINE_BUDGET,
    ACTION_BUDGET,
    ACTION_DROP_BUDGET,
    ACTION_SENSITIVITY,
    ACTION_UPGRADES,
    ACTION_PRESET,
    ACTION_UNDO,
    ACTION_REDO,
    ACTION_PIN,
    ACTION_WRITE,
    ACTION_RUN,
    ACTION_OPEN,
    ACTION_PAUSE,
    ACTION_MEASURE_KLD,
    ACTION_WEIGHT_ERRORS,
    ACTION_WARNINGS,
    ACTION_HELP,
    ACTION_QUIT,
    ACTION_REPAINT,
    ACTION_EXCLUDE,
    ACTION_TYPE,
    ACTION_MARK,
    ACTION_UNMARK,
    ACTION_GROUP,
    ACTION_FOLD_ALL,
    ACTION_SEARCH,
    ACTION_NEXT_MATCH,
    ACTION_PREVIOUS_MATCH,
    ACTION_FILTER,
    ACTION_SORT,
    ACTION_INVERT,
    ACTION_VIEW,
    ACTION_ADD,
    ACTION_DELETE,
    ACTION_BACKSPACE,
    ACTION_ERASE_WORD,
    ACTION_ERASE_LINE,
    ACTION_COMPLETE
} Action;

/* Where the keys go. Each is a bit. */
typedef enum {
    IN_LAYERS = 1 << 0,
    IN_TRADEOFFS = 1 << 1,
    IN_MAP = 1 << 2,
    IN_SETTINGS = 1 << 3,
    IN_MANIFEST = 1 << 4,
    IN_MENU = 1 << 5,
    IN_PAGER = 1 << 6,
    IN_PROMPT = 1 << 7,
    IN_PATH_PROMPT = 1 << 8,
    IN_PICKER = 1 << 9,
    IN_QUESTION = 1 << 10,
    IN_UNSAVED = 1 << 11,
    IN_RUN = 1 << 12,
    IN_LIVE_PROMPT = 1 << 13,
    IN_RECOVERY = 1 << 14,
    IN_SCREENS = IN_LAYERS | IN_TRADEOFFS | IN_MAP | IN_SETTINGS | IN_MANIFEST,
    IN_FIELDS = IN_LIVE_PROMPT | IN_PROMPT | IN_PATH_PROMPT | IN_PICKER
} KeyContext;

/* A character, or minus the curses code of a function key. */
typedef int32_t KeyCode;

typedef struct {
    Action action;
    int argument;
} Event;

typedef struct {
    Action action;
    unsigned contexts;
    KeyCode keys[5];   /* ended by 0, if there is room */
    int rank;          /* in the key bar, hints of a higher rank give way first */
    const char *hint;  /* NULL leaves it out of the key bar */
    const char *help;  /* NULL leaves it out of the help */
    const char *label; /* where the names of the keys will not do */
} Binding;

/* In the order of the key bar; ends with ACTION_NONE. */
extern const Binding bindings[];

/* The next key, click or pasted character that is waiting, as an event; false if there is none. */
bool keyboard_read(KeyContext context, Event *event);

/* The name of a binding's first key, or of them all. */
ShortText keys_label(const Binding *binding, bool all);
