/* Screen 2: presets, types and best mixes, as a table and as a curve of size against damage. */
#include "session/alternatives.h"
#include "session/budget_slider.h"
#include "tui/app.h"
#include "tui/widgets/list.h"
#include "tui/widgets/plot.h"

#include <inttypes.h>
#include <math.h>

#define MIX_GLYPH "▪"

enum {
    NAME_WIDTH = 11,
    BYTES_WIDTH = 8,
    BITS_WIDTH = 5,
    ERROR_WIDTH = 6,
    CHANGE_WIDTH = 9,
    KLD_WIDTH = 8,
    SNR_WIDTH = 7
};
enum {
    NARROW_TABLE = 38,
    WIDE_TABLE = 65,
    ROOM_FOR_WIDE_TABLE = 120,
    MAX_PLOT_ROWS = 44,
    ROWS_FOR_PURE_LABELS = 30,
    MEASURING_FRAME_MS = 20
};

typedef struct {
    Alternatives alternatives;
    List list;
    ShortText selected; /* the cursor follows this name while the alternatives are laid out again */
    ShortText rival;    /* kept for a preset of these bytes, under that version of the prediction */
    uint64_t rival_bytes;
    unsigned rival_version;
} TradeoffsScreen;

static void *create(App *app G_GNUC_UNUSED)
{
    TradeoffsScreen *self = g_new0(TradeoffsScreen, 1);
    alternatives_start(&self->alternatives);
    return self;
}

static void destroy(void *state)
{
    alternatives_clear(&((TradeoffsScreen *)state)->alternatives);
    g_free(state);
}

/* The current plan's, or for a budget the nearest below it. */
static int home_row(const Alternatives *alternatives, const Workspace *workspace)
{
    int current = alternatives_current(alternatives, workspace), below = 0;
    for (int i = 0; workspace->layout->budget && i < (int)alternatives->snapshots->len; i++) {
        const Snapshot *choice = alternatives_at(alternatives, i);
        below = alternatives_is_mix(choice) && choice->bytes <= workspace->now->bytes ? i : below;
    }
    return current >= 0 ? current : below;
}

static void update(App *app, TradeoffsScreen *self)
{
    Alternatives *alternatives = &self->alternatives;
    if (!alternatives_update(alternatives, app->workspace, app->answering))
        app_frame_within(app, alternatives->requests ? MEASURING_FRAME_MS : 0);
    self->list.count = (int)alternatives->snapshots->len;
    if (!*self->selected.text)
        self->list.cursor = home_row(alternatives, app->workspace);
    for (int i = 0; i < self->list.count; i++)
        if (g_str_equal(alternatives_at(alternatives, i)->name.text, self->selected.text))
            self->list.cursor = i;
    self->list.cursor = MAX(MIN(self->list.cursor, self->list.count - 1), 0);
}

static void draw_headings(Pen pen, bool wide, bool predicted)
{
    pen.x += 3;
    pen_left(&pen, STYLE_STRONG, NAME_WIDTH, "Choice");
    pen_right(&pen, STYLE_STRONG, BYTES_WIDTH, "Size");
    pen_right(&pen, STYLE_STRONG, BITS_WIDTH, "bpw");
    if (wide || !predicted)
        pen_right(&pen, STYLE_STRONG, ERROR_WIDTH, "Error");
    if (predicted)
        pen_right(&pen, STYLE_STRONG, KLD_WIDTH, "≈KLD");
    if (!wide)
        return;
    if (!predicted)
        pen_right(&pen, STYLE_STRONG, SNR_WIDTH, "SNR");
    pen_right(&pen, STYLE_STRONG, 2 * CHANGE_WIDTH, "Against now");
}

/* An alternative keeps its own, since adding up every tensor of each would slow the frame. */
static double predicted_for(const Workspace *workspace, const Snapshot *snapshot)
{
    return workspace->sensitivity && !isnan(snapshot->kld) ? snapshot->kld
                                                           : workspace_predict(workspace, snapshot);
}

static void draw_row(Pen pen, const char *mark, Style style, const Snapshot *row,
                     const Workspace *workspace, bool wide)
{
    const Snapshot *now = workspace->now;
    bool predicted = workspace->sensitivity;
    double kld = predicted_for(workspace, row);
    pen_left(&pen, style, 1, mark);
    pen_left(&pen, style, NAME_WIDTH, row->name.text);
    pen_right(&pen, style, BYTES_WIDTH, text_bytes(row->bytes).text);
    pen_right(&pen, style, BITS_WIDTH, text_short("%.2f", row->bits_per_weight).text);
    if (wide || !predicted)
        pen_right(&pen, style, ERROR_WIDTH, estimate_text(row->error).text);
    if (predicted)
        pen_right(&pen, style, KLD_WIDTH, prediction_text(kld).text);
    if (!wide)
        return;
    if (!predicted)
        pen_right(&pen, style, SNR_WIDTH, estimate_decibels(row->error).text);
    if (row == now || style == STYLE_KEY)
        return;
    bool dim = style == STYLE_DIM;
    pen_right(&pen, dim ? style : change_style((double)now->bytes, (double)row->bytes),
              CHANGE_WIDTH + 1, size_change_text(now->bytes, row->bytes).text);
    Style change = predicted ? change_style(workspace->kld, kld)
                             : change_style(now->error.nmse, row->error.nmse);
    ShortText loss = predicted ? prediction_change_text(workspace->kld, kld)
                               : error_change_text(now->error, row->error);
    pen_right(&pen, dim ? style : change, CHANGE_WIDTH - 2, loss.text);
}

static void draw_table(const Workspace *workspace, TradeoffsScreen *self, Rect area, bool wide)
{
    const Alternatives *alternatives = &self->alternatives;
    draw_headings(pen_at(rect_take_top(&area, 1), 0), wide, workspace->sensitivity);
    if (workspace->pinned) {
        Rect foot = rect_take_bottom(&area, 2);
        draw_rule(foot, "Pinned");
        draw_row(pen_at(rect_padded(foot), 1), "◇", STYLE_MARKED, workspace->pinned, workspace,
                 wide);
    }
    int current = alternatives_current(alternatives, workspace);
    if (!*self->selected.text)
        self->list.top = self->list.cursor - area.height / 2;
    for (int end = list_show(&self->list, area), row = self->list.top; row < end; row++) {
        const Snapshot *choice = alternatives_at(alternatives, row);
        Style style = row == current                              ? STYLE_KEY
                      : alternatives_better(alternatives, choice) ? STYLE_DIM
                      : alternatives_is_mix(choice)               ? STYLE_GOOD
                                                                  : STYLE_PLAIN;
        draw_row(list_pen(&self->list, area, row),
                 row == current        ? "◆"
                 : style == STYLE_DIM  ? "×"
                 : style == STYLE_GOOD ? MIX_GLYPH
                                       : "",
                 style, choice, workspace, wide);
    }
}

/* Floats are left out: their size would squeeze the curve into a corner. */
static void add_point(GArray *points, const Workspace *workspace, const Snapshot *snapshot,
                      PlotPoint point)
{
    point.bytes = (double)snapshot->bytes;
    point.loss = workspace->sensitivity ? predicted_for(workspace, snapshot)
                                        : estimate_percent(snapshot->error);
    if (point.loss > 0 &&
        (alternatives_is_mix(snapshot) || type_is_quantized(plan_preset(snapshot->plan)->base)))
        g_array_append_val(points, point);
}

/* The latest readings of KL divergence: a letter for each on the curve, and a line below it. */
static void add_readings(GArray *points, const Workspace *workspace, Rect *area)
{
    static const char *const letters[] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    const GPtrArray *readings = workspace->kld_task->readings;
    const KldReading *current = kld_task_find(workspace->kld_task, workspace->now);
    int count = MIN((int)MIN(readings->len, G_N_ELEMENTS(letters)), area->height / 4);
    Rect key = rect_take_bottom(area, count);
    for (int row = 0; row < count; row++) {
        guint index = readings->len - (guint)(count - row);
        const KldReading *reading = readings->pdata[index];
        const char *letter = letters[index % G_N_ELEMENTS(letters)];
        Style style = reading == current ? STYLE_KEY : STYLE_STRONG;
        add_point(points, workspace, reading->snapshot,
                  (PlotPoint){.glyph = letter, .style = style});
        Piece pieces[] = {
            {text_short("%s KLD %s", reading == current ? "◆" : letter,
                        kld_text(reading->divergence.kld).text),
             style,
             0,
             {0}},
            {text_short(" ± %s", kld_error_text(&reading->divergence).text), STYLE_DIM, 3, {0}},
            {text_short("  %s%s", reading->snapshot->name.text, reading->snapshot->method.text),
             STYLE_PLAIN,
             1,
             {0}},
            {text_short("  %s", text_bytes(reading->snapshot->bytes).text), STYLE_PLAIN, 2, {0}},
        };
        Pen pen = pen_at(key, row);
        pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
    }
}

static void draw_plot(const Workspace *workspace, const TradeoffsScreen *self, Rect area)
{
    const Alternatives *alternatives = &self->alternatives;
    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    bool mixes = alternatives->mix_basis;
    Piece legend[] = {
        {text_short("%s", workspace->sensitivity ? "Predicted KLD" : "Error"),
         STYLE_STRONG,
         workspace->sensitivity ? 0 : 2,
         {0}},
        {{" against size"}, STYLE_STRONG, mixes ? 3 : 2, {0}},
        {{"  "}, STYLE_STRONG, workspace->sensitivity ? 0 : 2, {0}},
        {{"◆ now"}, STYLE_KEY, 0, {0}},
        {text_short("%s", workspace->pinned ? "  ◇ pin" : ""), STYLE_MARKED, 0, {0}},
        {text_short("%s", mixes ? "  " MIX_GLYPH " best mix" : ""), STYLE_GOOD, 1, {0}},
        {text_short("  ● %s", mixes ? "preset" : "best"), STYLE_ACCENT, mixes ? 2 : 1, {0}},
        {text_short("%s", mixes ? "" : " for its size"), STYLE_ACCENT, 3, {0}},
        {{"  × beaten"}, STYLE_DIM, mixes ? 4 : 1, {0}},
    };
    pen_pieces(&pen, legend, G_N_ELEMENTS(legend));

    g_autoptr(GArray) points = g_array_new(FALSE, FALSE, sizeof(PlotPoint));
    int current = alternatives_current(alternatives, workspace);
    for (int best = 0; best < 2; best++) {
        for (int i = 0; i < self->list.count; i++) {
            const Snapshot *choice = alternatives_at(alternatives, i);
            bool mix = alternatives_is_mix(choice);
            bool named = best && !mix && i != current && i != self->list.cursor &&
                         (area.height > ROWS_FOR_PURE_LABELS || !plan_is_pure(choice->plan));
            if (best == !alternatives_better(alternatives, choice))
                add_point(points, workspace, choice,
                          (PlotPoint){.glyph = mix    ? MIX_GLYPH
                                               : best ? "●"
                                                      : "×",
                                      .style = mix    ? STYLE_GOOD
                                               : best ? STYLE_ACCENT
                                                      : STYLE_DIM,
                                      .label = named ? choice->name.text : NULL,
                                      .on_curve = mixes ? mix : best,
                                      .click = {ACTION_POINT, i}});
        }
    }
    area.height = MIN(area.height, MAX_PLOT_ROWS);
    add_readings(points, workspace, &area);
    if (workspace->pinned)
        add_point(points, workspace, workspace->pinned,
                  (PlotPoint){.glyph = "◇", .style = STYLE_MARKED});
    bool apart = self->list.count > 0 && self->list.cursor != current;
    add_point(points, workspace, workspace->now,
              (PlotPoint){.glyph = "◆",
                          .style = apart ? STYLE_KEY : STYLE_SELECTED,
                          .label = workspace->now->name.text});
    if (apart) {
        const Snapshot *selected = alternatives_at(alternatives, self->list.cursor);
        add_point(points, workspace, selected,
                  (PlotPoint){.glyph = "●", .style = STYLE_SELECTED, .label = selected->name.text});
    }
    plot_draw(area, (const PlotPoint *)(void *)points->data, points->len,
              workspace->sensitivity ? "" : "%");
}

/* How the best mix in a preset's room compares with it; empty if it is no better. */
static ShortText rival_of(const Workspace *workspace, TradeoffsScreen *self, const Snapshot *preset)
{
    if (self->rival_bytes == preset->bytes && self->rival_version == workspace->prediction_version)
        return self->rival;
    g_autoptr(Plan) plan = plan_with_budget(self->alternatives.mix_basis, OPTION_SIZE,
                                            text_short("%" PRIu64, preset->bytes).text);
    g_autoptr(Layout) layout = workspace_try(workspace, plan, NULL);
    double kld = layout ? workspace_predict_layout(workspace, layout) : NAN;
    self->rival_bytes = preset->bytes;
    self->rival_version = workspace->prediction_version;
    return self->rival = kld < preset->kld * 0.995
                             ? text_short("; the best mix of that size has %.0f%% less",
                                          100 * (1 - kld / preset->kld))
                             : (ShortText){""};
}

static void describe_prediction(App *app, TradeoffsScreen *self)
{
    const Workspace *workspace = app->workspace;
    const Snapshot *choice = alternatives_at(&self->alternatives, self->list.cursor);
    ShortText change =
        self->list.cursor == alternatives_current(&self->alternatives, workspace)
            ? text_short("now, KLD %s", prediction_text(choice->kld).text)
            : text_short("%s, ≈KLD %s", size_change_text(workspace->now->bytes, choice->bytes).text,
                         prediction_change_text(workspace->kld, choice->kld).text);
    app_hint(app, "%s: %s%s", choice->name.text, change.text,
             alternatives_is_mix(choice) ? "; [ and ] reach the sizes between"
                                         : rival_of(workspace, self, choice).text);
}

static void describe(App *app, const TradeoffsScreen *self)
{
    const Snapshot *now = app->workspace->now,
                   *choice = alternatives_at(&self->alternatives, self->list.cursor);
    const Snapshot *better = alternatives_better(&self->alternatives, choice);
    bool is_current =
        self->list.cursor == alternatives_current(&self->alternatives, app->workspace);
    ShortText change =
        is_current ? text_short("the current plan")
                   : text_short("%s, error %s", size_change_text(now->bytes, choice->bytes).text,
                                error_change_text(now->error, choice->error).text);
    if (alternatives_is_mix(choice))
        app_hint(app, "%s: %s; by weight error and a prior", choice->name.text, change.text);
    else if (better)
        app_hint(app, "%s: %s; %s has less error in no more room", choice->name.text, change.text,
                 better->name.text);
    else if (plan_is_pure(choice->plan))
        app_hint(app, "%s: %s; pure costs more than this shows", choice->name.text, change.text);
    else
        app_hint(app, "%s: %s. For %s", choice->name.text, change.text,
                 plan_preset(choice->plan)->suits);
}

static void draw(App *app, void *state, Rect area)
{
    TradeoffsScreen *self = state;
    update(app, self);
    if (self->alternatives.requests)
        app_request_all(app, PRIORITY_CHOICES, self->alternatives.requests);
    bool wide = area.width >= ROOM_FOR_WIDE_TABLE;
    draw_table(
        app->workspace, self,
        rect_take_left(&area, (wide ? WIDE_TABLE : NARROW_TABLE) +
                                  (app->workspace->sensitivity ? KLD_WIDTH - ERROR_WIDTH : 0)),
        wide);
    draw_plot(app->workspace, self, rect_padded(area));
    if (self->list.count > 0 && app->workspace->sensitivity)
        describe_prediction(app, self);
    else if (self->list.count > 0)
        describe(app, self);
}

static void handle(App *app, void *state, Event event)
{
    TradeoffsScreen *self = state;
    /* Keys that are typed ahead must reach the same row as those that wait for the list. */
    alternatives_complete(&self->alternatives, app->workspace);
    update(app, self);
    if (self->list.count == 0)
        return;
    bool moved = list_move(&self->list, &event);
    const Snapshot *choice = alternatives_at(&self->alternatives, self->list.cursor);
    if (moved) {
        self->selected = choice->name;
    } else if (event.action == ACTION_ACCEPT) {
        app_change(app, choice->plan, "Adopted %s", choice->name.text);
        self->selected = text_short("%s", "");
    }
}

const Screen screen_tradeoffs = {"Trade-offs", IN_TRADEOFFS, create, destroy, draw, handle};
