#include "tui/term/terminal.h"

#include "base/workers.h"
#include "tui/term/theme.h"

#include <curses.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <term.h>
#include <termios.h>
#include <unistd.h>

enum { ESCAPE_DELAY_MS = 25 };

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static const int crash_signals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};

static struct {
    SCREEN *screen;
    int wake[2];
    volatile sig_atomic_t ending, resized, suspended;
    struct sigaction before_crash[G_N_ELEMENTS(crash_signals)];
} terminal;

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

/* TERM, unless terminfo lacks it and has a type that the terminal emulates. Newer terminals bring
 * their own entries, which a server or a container seldom has. NULL if TERM is not set. */
static const char *terminal_type(void)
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

static void note_signal(int number)
{
    if (number == SIGWINCH)
        terminal.resized = 1;
    else if (number == SIGTSTP)
        terminal.suspended = 1;
    else
        terminal.ending = number;
    workers_wake(terminal.wake[1]);
}

/* Asks the terminal to mark pasted text, or to stop. */
static void mark_pastes(bool on)
{
    fputs(on ? "\033[?2004h" : "\033[?2004l", stdout);
    fflush(stdout);
}

static void leave_screen(void)
{
    mark_pastes(false);
    endwin();
}

static void suspend(void)
{
    struct sigaction ours, by_default = {.sa_handler = SIG_DFL};
    leave_screen();
    sigaction(SIGTSTP, &by_default, &ours);
    raise(SIGTSTP);
    sigaction(SIGTSTP, &ours, NULL);
    refresh();
    mark_pastes(true);
    terminal.resized = 1;
}

static void forget_crashes(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(crash_signals); i++)
        sigaction(crash_signals[i], &terminal.before_crash[i], NULL);
}

/* endwin is not safe in a handler, but nothing is left to lose. */
static void crash(int number)
{
    forget_crashes();
    leave_screen();
    raise(number);
}

/* Before curses starts, so that it installs no handlers of its own. */
static void handle_signals(void)
{
    struct sigaction note = {.sa_handler = note_signal}, restore = {.sa_handler = crash};
    sigaction(SIGWINCH, &note, NULL);
    sigaction(SIGTSTP, &note, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(ending_signals); i++)
        sigaction(ending_signals[i], &note, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(crash_signals); i++)
        sigaction(crash_signals[i], &restore, &terminal.before_crash[i]);
}

/* Ctrl-C arrives as a key, so that it can ask before work is lost, and Ctrl-S freezes nothing. */
static void free_control_keys(void)
{
    struct termios modes;
    if (tcgetattr(STDIN_FILENO, &modes) != 0)
        return;
    modes.c_cc[VINTR] = _POSIX_VDISABLE;
    modes.c_iflag &= ~(tcflag_t)IXON;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    def_prog_mode();
}

bool terminal_open(GError **error)
{
    if (!g_unix_open_pipe(terminal.wake, FD_CLOEXEC, error) ||
        !g_unix_set_fd_nonblocking(terminal.wake[0], TRUE, error) ||
        !g_unix_set_fd_nonblocking(terminal.wake[1], TRUE, error))
        return false;
    handle_signals();
    terminal.screen = newterm(terminal_type(), stdout, stdin);
    if (!terminal.screen || !tigetstr("cup")) {
        terminal_close();
        return status_fail(error,
                           "the planner cannot draw on a terminal of type '%s'; set TERM, for "
                           "example to xterm-256color, or use 'quantplan plan' and 'quantplan run'",
                           g_getenv("TERM") ? g_getenv("TERM") : "");
    }
    cbreak();
    noecho();
    nonl();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    typeahead(-1);
    set_escdelay(ESCAPE_DELAY_MS);
    free_control_keys();
    mousemask(BUTTON1_PRESSED | BUTTON4_PRESSED | BUTTON5_PRESSED, NULL);
    mouseinterval(0);
    mark_pastes(true);
    theme_start();
    return true;
}

void terminal_close(void)
{
    forget_crashes();
    if (terminal.screen) {
        leave_screen();
        delscreen(g_steal_pointer(&terminal.screen));
    }
    signal(SIGWINCH, SIG_DFL);
    signal(SIGTSTP, SIG_DFL);
    for (size_t i = 0; i < G_N_ELEMENTS(ending_signals); i++)
        signal(ending_signals[i], SIG_DFL);
    close(terminal.wake[0]);
    close(terminal.wake[1]);
}

int terminal_wake_descriptor(void)
{
    return terminal.wake[1];
}

void terminal_wait(int timeout)
{
    struct pollfd sources[] = {{STDIN_FILENO, POLLIN, 0}, {terminal.wake[0], POLLIN, 0}};
    poll(sources, G_N_ELEMENTS(sources), timeout);
    if (sources[0].revents & (POLLHUP | POLLERR | POLLNVAL) && !terminal.ending)
        terminal.ending = SIGHUP;
    char drained[256];
    while (read(terminal.wake[0], drained, sizeof drained) > 0)
        continue;

    if (terminal.suspended) {
        terminal.suspended = 0;
        suspend();
    }
    struct winsize size;
    if (terminal.resized) {
        terminal.resized = 0;
        if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
            resizeterm(size.ws_row, size.ws_col);
    }
}

int terminal_signal(void)
{
    return terminal.ending;
}
