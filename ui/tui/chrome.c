#include "tui/chrome.h"

#include <inttypes.h>
#include <math.h>

/* "1,055,609,536" */
static ShortText grouped(uint64_t number)
{
    return number < 1000 ? text_short("%" PRIu64, number)
                         : text_short("%s,%03" PRIu64, grouped(number / 1000).text, number % 1000);
}

/* Each line is a list of pieces: text, style, rank and what a click does. A piece of rank 0 is
 * always shown, and the others give way from the highest rank down as the terminal narrows. */

static void draw_title(const App *app, Rect area)
{
    const Workspace *workspace = app->workspace;
    Pen pen = pen_at(area, 0);
    pen_repeat(&pen, STYLE_TITLE, " ", area.width);
    pen = pen_at(rect_padded(area), 0);
    if (!workspace->layout) {
        pen_text(&pen, STYLE_TITLE_STRONG, PACKAGE);
        return;
    }

    const Model *model = workspace->catalog->model;
    if (workspace_is_modified(workspace))
        pen_pieces_right(&pen, &(Piece){{" modified"}, .style = STYLE_TITLE_STRONG}, 1);
    if (preview_is_sparing(workspace->preview))
        pen_pieces_right(&pen,
                         &(Piece){text_short(" on the hub: r downloads %s",
                                             text_bytes(workspace->download_bytes).text),
                                  .style = STYLE_TITLE_STRONG},
                         1);
    Piece pieces[] = {
        {{PACKAGE "  "}, STYLE_TITLE, 4, {0}},
        {text_short("%s", model->name), STYLE_TITLE_STRONG, 0, {0}},
        {text_short("%s", model->synthetic ? " (synthetic)" : ""), STYLE_TITLE, 0, {0}},
        {{"  "}, STYLE_TITLE, 1, {0}},
        {text_short("%s · ", model->architecture ? model->architecture : "tensors"),
         STYLE_TITLE,
         3,
         {0}},
        {text_short("%s · ", text_count(model->weight_count).text), STYLE_TITLE, 2, {0}},
        {text_short("%s · %s", workspace->source_type->name, text_bytes(model->weight_bytes).text),
         STYLE_TITLE,
         1,
         {0}},
    };
    pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
}

/* The current plan's, or else the latest, which is then stale. */
static Piece divergence_piece(const Workspace *workspace)
{
    const GaugeReading *own = gauge_find(workspace->gauge, workspace->now);
    const GaugeReading *shown = own ? own : gauge_latest(workspace->gauge);
    if (!shown)
        return (Piece){0};
    return (Piece){
        text_short("  KLD %s%s", kld_text(shown->divergence.kld).text, own ? "" : " stale"),
        own ? STYLE_STRONG : STYLE_DIM,
        0,
        {ACTION_GAUGE, 0}};
}

static void draw_outcome(const Workspace *workspace, Pen pen)
{
    const Layout *layout = workspace->layout;
    Estimate error = workspace->now->error;
    Piece divergence = divergence_piece(workspace);
    Compression compression = layout_compression(layout);
    const char *kind = workspace->weighted ? "weighted " : layout->calibrates ? "plain " : "";

    Piece pieces[] = {
        {layout_type_name(layout), STYLE_KEY, 0, {ACTION_PRESET, 0}},
        {text_short("%s", workspace->now->method), STYLE_ACCENT, 2, {0}},
        {text_short(" → %s  ", layout->target.format->name), STYLE_PLAIN, 0, {0}},
        {text_bytes(layout->bytes), STYLE_STRONG, 0, {0}},
        {text_short(" %s B", grouped(layout->bytes).text), STYLE_DIM, 3, {0}},
        {text_short("  %.2f bpw  ", layout_bits_per_weight(layout)),
         STYLE_PLAIN,
         *divergence.text.text ? 1 : 0,
         {0}},
        {text_short("%.1f×", compression.factor), STYLE_PLAIN, 1, {0}},
        {text_short(" %s", compression.grows ? "larger" : "smaller"),
         STYLE_PLAIN,
         compression.grows ? 1 : 4,
         {0}},
        {text_short("  %serror ", kind), STYLE_PLAIN, 0, {0}},
        {estimate_text(error), error.certainty == FIGURE_FAILED ? STYLE_BAD : STYLE_STRONG, 0, {0}},
        divergence,
        {text_short("%s%s", estimate_percent(error) > 0 ? "  SNR " : "",
                    estimate_decibels(error).text),
         STYLE_PLAIN,
         5,
         {0}},
        {layout->substitutions ? text_short("  %zu fallback%s", layout->substitutions,
                                            text_plural(layout->substitutions))
                               : (ShortText){""},
         STYLE_WARNING,
         6,
         {0}},
    };
    pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
}

static void draw_difference(Pen *pen, const char *label, const char *more, const Snapshot *before,
                            const Snapshot *now)
{
    Piece pieces[] = {
        {text_short(" %s ", label), STYLE_DIM, 0, {0}},
        {text_short("%s", more), STYLE_DIM, 4, {0}},
        {size_change_text(before->bytes, now->bytes),
         change_style((double)before->bytes, (double)now->bytes),
         0,
         {0}},
        {{" err"}, STYLE_DIM, 2, {0}},
        {{"or"}, STYLE_DIM, 3, {0}},
        {text_short(" %s", error_change_text(before->error, now->error).text),
         change_style(estimate_percent(before->error), estimate_percent(now->error)),
         1,
         {0}},
    };
    pen_pieces_right(pen, pieces, G_N_ELEMENTS(pieces));
}

static void draw_slider(Pen *pen, double ratio, int width)
{
    pen_pieces(pen, &(Piece){{"◄ "}, STYLE_KEY, 0, {ACTION_LOWER, 0}}, 1);
    int filled = (int)ceil(ratio * width - 1e-9);
    for (int cell = 0; cell < width; cell++)
        pen_pieces(pen,
                   &(Piece){text_short(cell < filled ? "█" : "░"),
                            cell < filled ? STYLE_ACCENT : STYLE_DIM,
                            0,
                            {ACTION_SET_RATIO, 100 * (cell + 1) / width}},
                   1);
    pen_format(pen, STYLE_STRONG, " %.4g%%", 100 * ratio);
    pen_pieces(pen, &(Piece){{" ►"}, STYLE_KEY, 0, {ACTION_RAISE, 0}}, 1);
}

static void draw_ratio(const Workspace *workspace, Pen pen)
{
    enum { ROOM_FOR_A_LONG_SLIDER = 110, ROOM_FOR_THE_CHANGE = 26 };
    const Layout *layout = workspace->layout;
    int slider_width = pen_room(&pen) >= ROOM_FOR_A_LONG_SLIDER ? 20 : 10;
    pen_text(&pen, STYLE_PLAIN, "Mixed ratio ");
    draw_slider(&pen, plan_mix_ratio(layout->plan), slider_width);

    Piece pieces[] = {
        {text_short("  %zu of %zu", layout->mix_raised, layout->mix_candidates),
         STYLE_PLAIN,
         0,
         {0}},
        {{" layers"}, STYLE_PLAIN, 3, {0}},
        {{" raised"}, STYLE_PLAIN, 2, {0}},
        {text_short(" to %s", layout->mix_type->name), STYLE_PLAIN, 1, {0}},
        {layout->mix_raised ? text_short(" for %s", text_bytes(layout->mix_bytes).text)
                            : text_short("%s", ""),
         STYLE_DIM,
         4,
         {0}},
    };
    int reserved = workspace->before ? ROOM_FOR_THE_CHANGE : 0;
    pen.end -= reserved;
    pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
    pen.end += reserved;
    if (workspace->before)
        draw_difference(&pen, "last", "change ", workspace->before, workspace->now);
}

static void draw_measuring(const Workspace *workspace, Pen pen)
{
    const ErrorSum *total = &workspace->total;
    uint64_t weights = error_sum_weights(total);
    uint64_t pending = total->weights[FIGURE_UNKNOWN] + total->weights[FIGURE_ESTIMATE];
    size_t unknown = total->unknown_tensors;
    if (preview_outage(workspace->preview)) {
        pen_pieces_right(&pen,
                         &(Piece){{" hub unreachable"}, STYLE_WARNING, 0, {ACTION_WARNINGS, 0}}, 1);
        return;
    }
    if (!workspace->paused && pending == 0)
        return;
    bool sparing = preview_is_sparing(workspace->preview);
    double share = 1 - (unknown || sparing ? (double)unknown / (double)workspace->catalog->count
                                           : (double)pending / (double)MAX(weights, 1));
    const char *stage = workspace->paused ? "paused at"
                        : sparing         ? "sampled"
                        : unknown         ? "estimating"
                                          : "measuring";
    pen_pieces_right(
        &pen,
        &(Piece){
            text_short(" %s %d%%", stage, (int)(100 * share)), STYLE_DIM, 1, {ACTION_PAUSE, 0}},
        1);
}

static void draw_gauge(App *app, Pen *pen)
{
    enum { FRAME_MS = 200 };
    Gauge *gauge = app->workspace->gauge;
    const Progress *progress = &gauge->progress;
    Pace pace = progress_pace(progress, stopwatch_seconds(&gauge->stopwatch, progress));
    const char *stage = progress->stage;
    ShortText left = text_short(", %s left", text_duration(pace.seconds_left).text);
    Event cancel = {ACTION_GAUGE, 0};
    Piece pieces[] = {
        {text_short(" %s", stage ? stage : "Preparing"), STYLE_ACCENT, 1, cancel},
        {text_short(" %d%%", (int)(100 * fmin(pace.share, 1))), STYLE_ACCENT, 0, cancel},
        {pace.seconds_left > 0 ? left : (ShortText){""}, STYLE_DIM, 2, cancel},
    };
    pen_pieces_right(pen, pieces, G_N_ELEMENTS(pieces));
    if (!gauge->finished)
        app_frame_within(app, FRAME_MS);
}

static void draw_tabs(App *app, Pen pen)
{
    const Workspace *workspace = app->workspace;
    for (int i = 0; i < SCREEN_COUNT; i++) {
        bool current = i == app->screen;
        Piece pieces[] = {
            {text_short(" %d ", i + 1),
             current ? STYLE_SELECTED : STYLE_KEY,
             0,
             {ACTION_SCREEN, i}},
            {text_short("%s ", screens[i]->title),
             current ? STYLE_SELECTED : STYLE_PLAIN,
             0,
             {ACTION_SCREEN, i}},
        };
        pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
    }
    pen.end--;

    if (workspace->gauge->pending) {
        draw_gauge(app, &pen);
        return;
    }
    if (workspace->pinned)
        draw_difference(&pen, "pin", "to now ", workspace->pinned, workspace->now);
    draw_measuring(workspace, pen);
}

void chrome_draw_header(App *app, Rect area)
{
    draw_title(app, area);
    if (!app->workspace->layout)
        return;
    draw_outcome(app->workspace, pen_at(rect_padded(area), 1));
    draw_ratio(app->workspace, pen_at(rect_padded(area), 2));
    draw_tabs(app, pen_at(area, 3));
}

void chrome_draw_status(const App *app, Rect area)
{
    Pen pen = pen_at(rect_padded(area), 0);
    const Workspace *workspace = app->workspace;
    if (workspace->layout) {
        g_autoptr(GPtrArray) warnings = app_warnings(app);
        Piece pieces[] = {
            {text_short("  %zu marked", workspace->marked), STYLE_MARKED, 0, {ACTION_UNMARK, 0}},
            {text_short("  ! %u warning%s", warnings->len, text_plural(warnings->len)),
             workspace->failure ? STYLE_BAD : STYLE_WARNING,
             0,
             {ACTION_WARNINGS, 0}},
        };
        pen_pieces_right(&pen, &pieces[1], warnings->len > 0);
        pen_pieces_right(&pen, &pieces[0], workspace->marked > 0);
    }
    if (app->message)
        pen_text(&pen, app->message_style, app->message);
    else if (app->hint)
        pen_text(&pen, STYLE_DIM, app->hint);
}

static bool is_pointless(const Workspace *workspace, Action action)
{
    return (action == ACTION_UNDO && workspace->undo->len == 0) ||
           (action == ACTION_REDO && workspace->redo->len == 0);
}

void chrome_draw_keys(const Workspace *workspace, Context context, Rect area)
{
    g_autoptr(GArray) pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
    for (const Binding *binding = bindings; binding->action; binding++) {
        if (!(binding->contexts & context) || !binding->hint ||
            is_pointless(workspace, binding->action))
            continue;
        Event click = {binding->action, 0};
        Piece pair[] = {
            {text_short("%s%s", pieces->len ? "  " : "", keys_label(binding, false).text),
             STYLE_KEY, binding->rank, click},
            {text_short(" %s", binding->hint), STYLE_PLAIN, binding->rank, click},
        };
        g_array_append_vals(pieces, pair, G_N_ELEMENTS(pair));
    }
    /* The pen stops short of the last cell, where some terminals would scroll. */
    Pen pen = pen_at(rect_padded(area), 0);
    pen_pieces(&pen, (const Piece *)(void *)pieces->data, pieces->len);
}
