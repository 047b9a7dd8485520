#include "tui/widgets/waiting.h"

#include "hub/watch.h"
#include "tui/term/terminal.h"

/* A shorter wait is not shown, and leaves the keys that are typed meanwhile for later. */
enum { QUIET_MICROSECONDS = 300000, FRAME_MICROSECONDS = 100000, BOX_WIDTH = 64 };

static struct {
    Progress progress;
    gint64 started, next_frame; /* 0 until something waits */
} waiting;

void waiting_draw_progress(Rect area, const Progress *progress, double seconds)
{
    Pace pace = progress_pace(progress, seconds);
    Pen pen = pen_at(area, 0);
    int width = area.width - 5, filled = (int)(pace.share * width);
    pen_repeat(&pen, STYLE_ACCENT, "█", filled);
    pen_repeat(&pen, STYLE_DIM, "░", width - filled);
    pen_format(&pen, STYLE_STRONG, " %3d%%", (int)(100 * pace.share));

    pen = pen_at(area, 1);
    const char *cause = pace.share >= 1 && !progress->stage ? "the disk" : progress->waiting_for;
    if (progress->cancelled)
        pen_text(&pen, STYLE_WARNING, "Cancelling…");
    else if (cause)
        pen_format(&pen, STYLE_PLAIN, "Waiting for %s…", cause);
    else if (pace.share > 0)
        pen_text(&pen, STYLE_PLAIN, progress_pace_text(progress, pace).text);
}

static void show(const Progress *progress, void *context G_GNUC_UNUSED)
{
    gint64 now = g_get_monotonic_time();
    if (!waiting.started) {
        waiting.started = now;
        waiting.next_frame = now + QUIET_MICROSECONDS;
    }
    if (now < waiting.next_frame)
        return;
    waiting.next_frame = now + FRAME_MICROSECONDS;

    terminal_wait(0);
    for (Event event; keyboard_read(IN_RUN, &event);)
        if (event.action == ACTION_CANCEL)
            waiting.progress.cancelled = true;
    if (terminal_signal())
        waiting.progress.cancelled = true;

    Rect inside = draw_box(draw_begin(), BOX_WIDTH, 4, "Hugging Face hub");
    Pen pen = pen_at(rect_take_top(&inside, 2), 0);
    pen_format(&pen, STYLE_PLAIN, "%s… Esc cancels.",
               progress->downloading ? "Downloading" : "Waiting for the hub");
    if (progress->downloading)
        waiting_draw_progress(inside, progress, (double)(now - waiting.started) / G_USEC_PER_SEC);
    draw_end();
}

void waiting_reset(void)
{
    waiting.started = 0;
    waiting.progress.cancelled = false;
    waiting.progress.report = show;
    hub_set_watcher(&waiting.progress);
}

void waiting_stop(void)
{
    hub_set_watcher(NULL);
}
