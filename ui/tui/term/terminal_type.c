#include "tui/term/terminal_type.h"

#include <curses.h>
#include <glib.h>
#include <term.h>
#include <unistd.h>

/* A pattern for TERM, and a type that such a terminal emulates; the best comes first. */
#define XTERM_LIKE                                                                                 \
    "xterm|kitty|ghostty|alacritty|^(foot|wezterm|contour|rio|st|vte|gnome|konsole|iterm2?|"       \
    "mintty|ms-terminal|vscode|mlterm|terminator|terminology|putty)\\b|-(direct|256color|"         \
    "truecolor)"
static const struct {
    const char *pattern;
    const char *type;
} fallbacks[] = {
    {"^tmux", "tmux-256color"}, {"^(tmux|screen)", "screen-256color"}, {"^(tmux|screen)", "screen"},
    {"^rxvt", "rxvt"},          {XTERM_LIKE, "xterm-256color"},        {XTERM_LIKE, "xterm"},
};

static bool is_in_terminfo(const char *type)
{
    int status;
    if (setupterm(type, STDOUT_FILENO, &status) != OK)
        return false;
    del_curterm(cur_term);
    return true;
}

const char *terminal_type(void)
{
    const char *type = g_getenv("TERM");
    if (!type || is_in_terminfo(type))
        return type;
    for (size_t i = 0; i < G_N_ELEMENTS(fallbacks); i++)
        if (g_regex_match_simple(fallbacks[i].pattern, type, G_REGEX_CASELESS | G_REGEX_RAW, 0) &&
            is_in_terminfo(fallbacks[i].type))
            return fallbacks[i].type;
    return type;
}
