/* Each line is a list of pieces: text, style, rank and what a click does. A piece of rank 0 is
 * always shown, and the others give way from the highest rank down as the terminal narrows. */
#include "tui/screens/chrome.h"
#include "tui/widgets/loss_text.h"

#include "session/budget_slider.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LOW_HEADER = 4, ROWS_FOR_IDLE_BUDGET = 24, ROOM_FOR_A_LONG_SLIDER = 110 };

/* "1,055,609,536" */
static ShortText grouped(uint64_t number)
{
    return number < 1000 ? text_short("%" PRIu64, number)
                         : text_short("%s,%03" PRIu64, grouped(number / 1000).text, number % 1000);
}

static ShortText kind_of_model(const Catalog *catalog)
{
    const char *architecture = catalog->model->architecture, *family = catalog->export->family;
    if (architecture)
        return text_short("%s · ", architecture);
    return family ? text_short("family: %s · ", family) : text_short("tensors · ");
}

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
    if (preview_is_remote(workspace->preview)) {
        ShortText hub = text_short(" on the hub: r %s %s",
                                   layout_streams(workspace->layout) ? "streams" : "downloads",
                                   text_bytes(workspace->download_bytes).text);
        pen_pieces_right(&pen, &(Piece){hub, .style = STYLE_TITLE_STRONG}, 1);
    }
    ShortText weights =
        text_short("%s · %s", workspace->source_type->name, text_bytes(model->weight_bytes).text);
    Piece pieces[] = {
        {{PACKAGE "  "}, STYLE_TITLE, 4, {0}},
        {text_short("%s", model->name), STYLE_TITLE_STRONG, 0, {0}},
        {text_short("%s", model->synthetic ? " (synthetic)" : ""), STYLE_TITLE, 0, {0}},
        {{"  "}, STYLE_TITLE, 1, {0}},
        {kind_of_model(workspace->catalog), STYLE_TITLE, 3, {0}},
        {text_short("%s · ", text_count(model->weight_count).text), STYLE_TITLE, 2, {0}},
        {weights, STYLE_TITLE, 1, {0}},
    };
    pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
}

/* The plan's measured KL divergence, or else its prediction, or else an earlier plan's. */
static Piece kld_piece(const Workspace *workspace)
{
    const KldMeasurement *own = kld_task_find(workspace->kld_task, workspace->now);
    const KldMeasurement *latest = kld_task_latest(workspace->kld_task);
    Piece piece = {.style = STYLE_STRONG, .click = {ACTION_MEASURE_KLD, 0}};
    if (own) {
        piece.text = text_short("  %s", loss_measured_text(&own->divergence).text);
    } else if (workspace->sensitivity) {
        piece.text = text_short("  %s", loss_predicted_text(workspace, workspace->kld).text);
    } else if (latest) {
        piece.text = text_short("  %s stale", loss_measured_text(&latest->divergence).text);
        piece.style = STYLE_DIM;
    }
    return piece;
}

static void draw_outcome(const Workspace *workspace, Pen pen)
{
    const Layout *layout = workspace->layout;
    NmseEstimate error = workspace->now->error;
    Piece kld = kld_piece(workspace);
    bool predicted = workspace->sensitivity && !kld_task_find(workspace->kld_task, workspace->now);
    Compression compression = layout_compression(layout);
    const char *kind = layout_calibrates(layout) ? "RTN " : "";
    if (workspace->weighted)
        kind = "weighted ";
    Style error_style = error.certainty == CERTAINTY_FAILED ? STYLE_BAD : STYLE_STRONG;
    ShortText bpw = text_short("  %.2f bpw", layout_bits_per_weight(layout));
    ShortText caveat = predicted ? workspace_prediction_caveat(workspace) : (ShortText){""};
    ShortText snr = {""}, fallbacks = {""};
    if (estimate_percent(error) > 0)
        snr = text_short("  SNR %s", estimate_decibels(error).text);
    if (layout->substitutions)
        fallbacks = text_short("  %zu fallback%s", layout->substitutions,
                               text_plural(layout->substitutions));

    ShortText projector = {""};
    if (layout->projector)
        projector = text_short("  + mmproj %s", text_bytes(layout->projector->bytes).text);

    /* A prediction and its caveat take the first three ranks. */
    int after = predicted ? 3 : 0;
    int error_rank = predicted ? 2 : 0;
    int direction_rank = after + (compression.grows ? 1 + predicted : 4);
    /* A method that the user did not choose is the first thing to go. */
    int method_rank = predicted ? 1 : 2;
    if (layout_calibrates_briefly(layout))
        method_rank = after + 5;

    Piece pieces[] = {
        {layout_type_name(layout), STYLE_KEY, 0, {ACTION_PRESET, 0}},
        {workspace->now->method, STYLE_ACCENT, method_rank, {0}},
        {text_short(" → %s  ", layout->target.format->name), STYLE_PLAIN, 0, {0}},
        {text_bytes(layout->bytes), STYLE_STRONG, 0, {0}},
        {text_short(" %s B", grouped(layout->bytes).text), STYLE_DIM, after + 3, {0}},
        {bpw, STYLE_PLAIN, after + (*kld.text.text != 0), {0}},
        {text_short("  %.1f×", compression.factor), STYLE_PLAIN, after + 1 + predicted, {0}},
        {text_short(compression.grows ? " larger" : " smaller"), STYLE_PLAIN, direction_rank, {0}},
        {projector, STYLE_ACCENT, 0, {0}},
        {text_short("  %serror ", kind), STYLE_PLAIN, error_rank, {0}},
        {estimate_text(error), error_style, error_rank, {0}},
        kld,
        {text_short("%s", predicted ? " predicted" : ""), STYLE_DIM, 1, kld.click},
        {caveat, STYLE_DIM, 3, kld.click},
        {snr, STYLE_PLAIN, after + 5, {0}},
        {fallbacks, STYLE_WARNING, after + 6, {0}},
    };
    pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
}

/* How the plan differs from `before`: in size, and in predicted KL divergence or else in error. */
static void draw_difference(const Workspace *workspace, Pen *pen, const char *label,
                            const char *more, const Snapshot *before)
{
    const Snapshot *now = workspace->now;
    double kld = workspace_predict(workspace, before);
    Style size_style = change_style((double)before->bytes, (double)now->bytes);
    Style error_style = change_style(estimate_percent(before->error), estimate_percent(now->error));
    Piece pieces[] = {
        {text_short(" %s ", label), STYLE_DIM, 0, {0}},
        {text_short("%s", more), STYLE_DIM, 4, {0}},
        {size_change_text(before->bytes, now->bytes), size_style, 0, {0}},
        {{" err"}, STYLE_DIM, 2, {0}},
        {{"or"}, STYLE_DIM, 3, {0}},
        {text_short(" %s", error_change_text(before->error, now->error).text), error_style, 1, {0}},
    };
    if (kld > 0) {
        pieces[3] = (Piece){text_short(" ≈%s", loss_label(workspace)), STYLE_DIM, 1, {0}};
        pieces[4] = (Piece){0};
        pieces[5].text = text_short(" %s", prediction_change_text(kld, workspace->kld).text);
        pieces[5].style = change_style(kld, workspace->kld);
    }
    pen_pieces_right(pen, pieces, G_N_ELEMENTS(pieces));
}

typedef struct {
    const char *label;
    double share;
    Piece value;
    Event lower, raise;
    Action set; /* takes a percentage */
} Slider;

static void draw_slider(Pen *pen, const Slider *slider)
{
    int width = pen_room(pen) >= ROOM_FOR_A_LONG_SLIDER ? 20 : 10;
    pen_left(pen, STYLE_PLAIN, draw_width("Mixed ratio"), slider->label);
    pen_pieces(pen, &(Piece){{"◄ "}, STYLE_KEY, 0, slider->lower}, 1);
    int filled = (int)ceil(slider->share * width - 1e-9);
    for (int cell = 0; cell < width; cell++) {
        Event click = {slider->set, 100 * (cell + 1) / width};
        Piece full = {{"█"}, STYLE_ACCENT, 0, click}, empty = {{"░"}, STYLE_DIM, 0, click};
        pen_pieces(pen, cell < filled ? &full : &empty, 1);
    }
    pen->x++;
    pen_pieces(pen, &slider->value, 1);
    pen_pieces(pen, &(Piece){{" ►"}, STYLE_KEY, 0, slider->raise}, 1);
}

static void draw_ratio(const Workspace *workspace, Pen pen)
{
    enum { ROOM_FOR_THE_CHANGE = 26 };
    const Layout *layout = workspace->layout;
    double ratio = plan_mix_ratio(layout->plan);
    draw_slider(&pen, &(Slider){"Mixed ratio",
                                ratio,
                                {text_short("%.4g%%", 100 * ratio), STYLE_STRONG, 0, {0}},
                                {ACTION_LOWER_RATIO, 0},
                                {ACTION_RAISE_RATIO, 0},
                                ACTION_SET_RATIO});

    ShortText count = text_short("  %zu of %zu", layout->mix_raised, layout->mix_candidates);
    ShortText provisional = text_short("%s", layout_lacks_costs(layout) ? " for now" : "");
    ShortText cost = text_short(" for %s", text_bytes(layout->mix_bytes).text);
    Piece pieces[] = {
        {count, STYLE_PLAIN, 0, {0}},
        {{" matrices"}, STYLE_PLAIN, 3, {0}},
        {{" raised"}, STYLE_PLAIN, 2, {0}},
        {provisional, STYLE_WARNING, 0, {ACTION_SENSITIVITY, 0}},
        {text_short(" to %s", layout->mix_type->name), STYLE_PLAIN, 1, {0}},
        {layout->mix_raised ? cost : (ShortText){""}, STYLE_DIM, 4, {0}},
    };
    int reserved = workspace->before ? ROOM_FOR_THE_CHANGE : 0;
    pen.end -= reserved;
    Piece idle[] = {{{"  unused"}, STYLE_DIM, 1, {0}}, {{" under a budget"}, STYLE_DIM, 2, {0}}};
    if (layout->budget > 0)
        pen_pieces(&pen, idle, G_N_ELEMENTS(idle));
    else
        pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
    pen.end += reserved;
    if (workspace->before)
        draw_difference(workspace, &pen, "last", "change ", workspace->before);
}

/* What the budget chooses by, and whether that is final. */
static void draw_budget_basis(const Workspace *workspace, Pen pen)
{
    const Layout *layout = workspace->layout;
    const CostTask *awaited = workspace_awaited(workspace);
    bool by_sensitivity = layout->wants_costs == COSTS_MEASURED;
    Event measure = {ACTION_SENSITIVITY, 0};
    if (awaited) {
        const char *basis = layout->interim_costs ? "weight error" : "a prior";
        Piece next = {text_short(" until %s in", by_sensitivity ? "sensitivity is" : "errors are"),
                      STYLE_DIM, 3, measure};
        if (by_sensitivity && preview_is_remote(workspace->preview))
            next = (Piece){{"; r downloads"}, STYLE_DIM, 1, measure};
        else if (!cost_task_is_measuring(awaited))
            next = (Piece){{"; S measures"}, STYLE_DIM, 1, measure};
        Piece pieces[] = {
            {{"  provisional"}, STYLE_WARNING, 0, measure},
            {text_short(", by %s", basis), STYLE_WARNING, 2, measure},
            next,
        };
        pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
        return;
    }
    double used = floor(1000 * (double)layout->bytes / (double)layout->budget) / 10;
    ShortText usage = text_short("  %.1f%% used", used), room = {""};
    if (plan_budget(layout->plan) == OPTION_FIT) {
        usage = text_short("  context %" PRIu64, (uint64_t)layout->fit.inference.context);
        room = text_short(" leaves %s", text_bytes(layout->budget).text);
    }
    const char *basis = by_sensitivity ? "sensitivity" : "weight error";
    Piece pieces[] = {
        {usage, STYLE_PLAIN, 1, {0}},
        {room, STYLE_PLAIN, 3, {0}},
        {text_short("  by %s", basis), STYLE_PLAIN, 0, measure},
        {text_short("%s", by_sensitivity ? "" : " and a prior"), STYLE_PLAIN, 2, measure},
        {{"  B off"}, STYLE_DIM, 4, {ACTION_DROP_BUDGET, 0}},
    };
    pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
}

static void draw_budget(Workspace *workspace, Pen pen)
{
    const Layout *layout = workspace->layout;
    bool on = layout->budget > 0;
    Slider slider = {.label = "Budget",
                     .value = {budget_text(layout->plan), STYLE_DIM, 0, {ACTION_BUDGET, 0}},
                     .lower = {ACTION_STEP_BUDGET, 0},
                     .raise = {ACTION_STEP_BUDGET, 1},
                     .set = ACTION_SET_BUDGET};
    if (on) {
        slider.share = fmax(budget_slider_share(workspace_range(workspace), layout->budget), 1e-3);
        slider.value.style = STYLE_STRONG;
    }
    draw_slider(&pen, &slider);
    if (on) {
        draw_budget_basis(workspace, pen);
        return;
    }
    Event other = {workspace->sensitivity ? ACTION_UPGRADES : ACTION_SENSITIVITY, 0};
    Piece pieces[] = {
        {{" b"}, STYLE_KEY, 0, {ACTION_BUDGET, 0}},
        {{" name a size"}, STYLE_DIM, 0, {ACTION_BUDGET, 0}},
        {{"  [ ]"}, STYLE_KEY, 1, {0}},
        {{" slide"}, STYLE_DIM, 1, {0}},
        {text_short("  %s", workspace->sensitivity ? "c" : "S"), STYLE_KEY, 2, other},
        {workspace->sensitivity ? text_short(" best changes")
                                : text_short(" predict %s", loss_label(workspace)),
         STYLE_DIM, 2, other},
    };
    pen.x++;
    pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
}

static void draw_measuring(const Workspace *workspace, Pen pen)
{
    const ErrorSum *total = &workspace->total;
    uint64_t weights = error_sum_weights(total);
    uint64_t pending = total->weights[CERTAINTY_UNKNOWN] + total->weights[CERTAINTY_ESTIMATE];
    size_t unknown = total->unknown_tensors;
    if (preview_outage(workspace->preview)) {
        pen_pieces_right(&pen,
                         &(Piece){{" hub unreachable"}, STYLE_WARNING, 0, {ACTION_WARNINGS, 0}}, 1);
        return;
    }
    if (!workspace->paused && pending == 0)
        return;
    bool remote = preview_is_remote(workspace->preview);
    double share = 1 - (unknown || remote ? (double)unknown / (double)workspace->catalog->count
                                          : (double)pending / (double)MAX(weights, 1));
    const char *stage = unknown ? "estimating" : "measuring";
    if (workspace->paused)
        stage = "paused at";
    else if (remote)
        stage = "sampled";
    ShortText text = text_short(" %s %d%%", stage, (int)(100 * share));
    pen_pieces_right(&pen, &(Piece){text, STYLE_DIM, 1, {ACTION_PAUSE, 0}}, 1);
}

static void draw_task(App *app, Pen *pen, BackgroundTask *task, Action stops)
{
    enum { FRAME_MS = 200, ROOM_FOR_PACE = 10 };
    const Progress *progress = &task->progress;
    Pace pace = progress_pace(progress, stopwatch_seconds(&task->stopwatch, progress));
    const char *stage = progress->stage;
    /* A long name is cut down to its last word. */
    if (stage && strrchr(stage, ' ') && draw_width(stage) + ROOM_FOR_PACE > pen_room(pen))
        stage = strrchr(stage, ' ') + 1;
    ShortText left = text_short(", %s left", text_duration(pace.seconds_left).text);
    Event cancel = {stops, 0};
    Piece pieces[] = {
        {text_short(" %s", stage ? stage : "Preparing"), STYLE_ACCENT, 1, cancel},
        {text_short(" %d%%", (int)(100 * fmin(pace.share, 1))), STYLE_ACCENT, 0, cancel},
        {pace.seconds_left > 0 ? left : (ShortText){""}, STYLE_DIM, 2, cancel},
    };
    pen_pieces_right(pen, pieces, G_N_ELEMENTS(pieces));
    if (!task->finished)
        app_frame_within(app, FRAME_MS);
}

static void draw_tabs(App *app, Pen pen)
{
    const Workspace *workspace = app->workspace;
    for (int i = 0; i < SCREEN_COUNT; i++) {
        Piece pieces[] = {
            {text_short(" %d ", i + 1), STYLE_KEY, 0, {ACTION_SCREEN, i}},
            {text_short("%s ", screens[i]->title), STYLE_PLAIN, 0, {ACTION_SCREEN, i}},
        };
        if (i == app->screen)
            pieces[0].style = pieces[1].style = STYLE_SELECTED;
        pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
    }
    pen.end--;

    if (workspace->kld_task->pending) {
        draw_task(app, &pen, &workspace->kld_task->background, ACTION_MEASURE_KLD);
        return;
    }
    CostTask *task = cost_task_is_measuring(workspace->sensitivity_task)
                         ? workspace->sensitivity_task
                         : workspace->error_task;
    if (cost_task_is_measuring(task)) {
        draw_task(app, &pen, &task->background,
                  task == workspace->error_task ? ACTION_NONE : ACTION_SENSITIVITY);
        return;
    }
    if (workspace->pinned)
        draw_difference(workspace, &pen, "pin", "to now ", workspace->pinned);
    draw_measuring(workspace, pen);
}

int chrome_header_height(const Workspace *workspace, Rect all)
{
    if (!workspace->layout)
        return 1;
    return LOW_HEADER + (all.height >= ROWS_FOR_IDLE_BUDGET || workspace->layout->budget > 0);
}

void chrome_draw_header(App *app, Rect area)
{
    draw_title(app, area);
    if (!app->workspace->layout)
        return;
    draw_outcome(app->workspace, pen_at(rect_padded(area), 1));
    draw_ratio(app->workspace, pen_at(rect_padded(area), 2));
    if (area.height > LOW_HEADER)
        draw_budget(app->workspace, pen_at(rect_padded(area), 3));
    draw_tabs(app, pen_at(area, area.height - 1));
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

void chrome_draw_keys(const Workspace *workspace, KeyContext context, Rect area)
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
