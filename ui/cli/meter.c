#include "cli/meter.h"

#include "cli/console.h"
#include "hub/watch.h"
#include "quant/codec.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 20, TERMINAL_INTERVAL_MS = 100, LOG_INTERVAL_MS = 10000 };

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

static struct {
    Progress progress;
    const char *activity;
    gint64 started, shown; /* microseconds */
    Stopwatch stopwatch;
    bool on_terminal, drawn;
    volatile sig_atomic_t signal_number;
} meter;

static void stop(int signal_number)
{
    meter.signal_number = signal_number;
    meter.progress.cancelled = true;
}

static void handle_signals(void (*handler)(int))
{
    for (size_t i = 0; i < G_N_ELEMENTS(stop_signals); i++) {
        struct sigaction previous, action = {.sa_handler = handler};
        /* A signal that is ignored, as under nohup, stays so. */
        if (sigaction(stop_signals[i], NULL, &previous) == 0 && previous.sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &action, NULL);
    }
}

void meter_erase(void)
{
    if (meter.drawn)
        fputs("\r\033[K", stderr);
    meter.drawn = false;
}

static void show(const Progress *progress, void *context G_GNUC_UNUSED)
{
    Pace pace = progress_pace(progress, stopwatch_seconds(&meter.stopwatch, progress));
    const char *stage = progress->stage;
    const char *activity = stage ? stage : meter.activity;
    if (progress->downloading)
        activity = "Downloading";
    gint64 now = g_get_monotonic_time();
    if (!activity)
        meter_erase();
    if (!activity ||
        now - meter.shown < 1000 * (meter.on_terminal ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS))
        return;
    meter.shown = now;

    char bar[BAR_WIDTH + 1] = "";
    int width = progress->downloading ? BAR_WIDTH / 2 : BAR_WIDTH;
    memset(bar, '-', (size_t)width);
    memset(bar, '#', (size_t)(pace.share * width));
    const char *cause = progress->waiting_for;
    ShortText state =
        cause ? text_short("waiting for %s", cause) : progress_pace_text(progress, pace);
    g_autofree char *line =
        g_strdup_printf("%s [%s] %3d%%  %s", activity, bar, (int)(100 * pace.share), state.text);
    struct winsize size;
    if (!meter.on_terminal)
        console_message("%s", line);
    else if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0)
        fprintf(stderr, "\r%.*s\033[K", size.ws_col - 1, line);
    meter.drawn = meter.on_terminal;
}

static void tell(const char *line, void *context G_GNUC_UNUSED)
{
    meter_erase();
    console_message("%s", line);
}

static void prepare(const Arguments *arguments, const char *activity)
{
    meter.activity = activity;
    meter.started = meter.shown = g_get_monotonic_time();
    meter.stopwatch = (Stopwatch){.started = meter.started};
    meter.on_terminal = isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
    meter.progress.report = arguments->flags[FLAG_QUIET] ? NULL : show;
    meter.progress.tell = arguments->flags[FLAG_QUIET] ? NULL : tell;
    meter.progress.stage = NULL;
}

void meter_watch_hub(const Arguments *arguments)
{
    prepare(arguments, NULL);
    hub_set_watcher(&meter.progress);
}

Progress *meter_start(const Arguments *arguments, const char *activity)
{
    if (arguments->flags[FLAG_VERBOSE])
        console_message("%s on %u thread%s with the %s kernels", activity, arguments->threads,
                        text_plural(arguments->threads), isa_name(codec_isa()));
    prepare(arguments, activity);
    handle_signals(stop);
    return &meter.progress;
}

double meter_finish(void)
{
    meter_erase();
    meter.activity = NULL;
    handle_signals(SIG_DFL);
    if (meter.signal_number) {
        console_message("interrupted");
        raise(meter.signal_number);
    }
    return (double)(g_get_monotonic_time() - meter.started) / G_USEC_PER_SEC;
}
