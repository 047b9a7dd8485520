/* Screen 2: presets, types and best mixes, as a table and as a curve of loss against size. */
#include "session/alternatives.h"
#include "session/budget_slider.h"
#include "tui/app.h"
#include "tui/widgets/list.h"
#include "tui/widgets/loss_text.h"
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
    /* The latest result of compare_with_best_mix, and the size and prediction that it is for. */
    ShortText comparison;
    uint64_t compared_bytes;
    unsigned compared_version;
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

/* The current plan's row or, under a budget, that of the largest mix that is no larger. */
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

static void draw_headings(const Workspace *workspace, Pen pen, bool wide)
{
    bool predicted = workspace->sensitivity != NULL;
    pen.x += 3;
    pen_left(&pen, STYLE_STRONG, NAME_WIDTH, "Choice");
    pen_right(&pen, STYLE_STRONG, BYTES_WIDTH, "Size");
    pen_right(&pen, STYLE_STRONG, BITS_WIDTH, "bpw");
    if (wide || !predicted)
        pen_right(&pen, STYLE_STRONG, ERROR_WIDTH, "Error");
    if (predicted)
        pen_right(&pen, STYLE_STRONG, KLD_WIDTH, text_short("≈%s", loss_label(workspace)).text);
    if (!wide)
        return;
    if (!predicted)
        pen_right(&pen, STYLE_STRONG, SNR_WIDTH, "SNR");
    pen_right(&pen, STYLE_STRONG, 2 * CHANGE_WIDTH, "Against now");
}

/* An alternative caches its prediction, since adding up every tensor of each would slow the frame.
 */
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
    draw_headings(workspace, pen_at(rect_take_top(&area, 1), 0), wide);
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
        Pen pen = list_pen(&self->list, area, row);
        if (row == current)
            draw_row(pen, "◆", STYLE_KEY, choice, workspace, wide);
        else if (alternatives_better(alternatives, choice))
            draw_row(pen, "×", STYLE_DIM, choice, workspace, wide);
        else if (alternatives_is_mix(choice))
            draw_row(pen, MIX_GLYPH, STYLE_GOOD, choice, workspace, wide);
        else
            draw_row(pen, "", STYLE_PLAIN, choice, workspace, wide);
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

/* The latest measured KL divergences: a letter for each on the curve, and a line below it. */
static void add_measured_klds(GArray *points, const Workspace *workspace, Rect *area)
{
    static const char *const letters[] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    const GPtrArray *results = workspace->kld_task->results;
    const KldMeasurement *current = kld_task_find(workspace->kld_task, workspace->now);
    int count = MIN((int)MIN(results->len, G_N_ELEMENTS(letters)), area->height / 4);
    Rect key = rect_take_bottom(area, count);
    for (int row = 0; row < count; row++) {
        guint index = results->len - (guint)(count - row);
        const KldMeasurement *result = results->pdata[index];
        const char *letter = letters[index % G_N_ELEMENTS(letters)];
        Style style = result == current ? STYLE_KEY : STYLE_STRONG;
        add_point(points, workspace, result->snapshot,
                  (PlotPoint){.glyph = letter, .style = style});
        const Snapshot *plan = result->snapshot;
        const char *mark = result == current ? "◆" : letter;
        Piece pieces[] = {
            {text_short("%s %s", mark, loss_measured_text(&result->divergence).text),
             style,
             0,
             {0}},
            {text_short(" ± %s", loss_error_text(&result->divergence).text), STYLE_DIM, 3, {0}},
            {text_short("  %s%s", plan->name.text, plan->method.text), STYLE_PLAIN, 1, {0}},
            {text_short("  %s", text_bytes(plan->bytes).text), STYLE_PLAIN, 2, {0}},
        };
        Pen pen = pen_at(key, row);
        pen_pieces(&pen, pieces, G_N_ELEMENTS(pieces));
    }
}

static void draw_legend(const Workspace *workspace, bool mixes, Pen pen)
{
    int title_rank = workspace->sensitivity ? 0 : 2;
    Piece title = {{"Error"}, STYLE_STRONG, title_rank, {0}};
    if (workspace->sensitivity)
        title.text = text_short("Predicted %s", loss_label(workspace));
    Piece legend[] = {
        title,
        {{" against size"}, STYLE_STRONG, 2 + mixes, {0}},
        {{"  "}, STYLE_STRONG, title_rank, {0}},
        {{"◆ now"}, STYLE_KEY, 0, {0}},
        {text_short("%s", workspace->pinned ? "  ◇ pin" : ""), STYLE_MARKED, 0, {0}},
        {{"  ● best"}, STYLE_ACCENT, 1, {0}},
        {{" for its size"}, STYLE_ACCENT, 3, {0}},
        {{"  × beaten"}, STYLE_DIM, mixes ? 4 : 1, {0}},
    };
    if (mixes) {
        legend[5] = (Piece){{"  " MIX_GLYPH " best mix"}, STYLE_GOOD, 1, {0}};
        legend[6] = (Piece){{"  ● preset"}, STYLE_ACCENT, 2, {0}};
    }
    pen_pieces(&pen, legend, G_N_ELEMENTS(legend));
}

static void draw_plot(const Workspace *workspace, const TradeoffsScreen *self, Rect area)
{
    const Alternatives *alternatives = &self->alternatives;
    bool mixes = alternatives->mix_basis;
    draw_legend(workspace, mixes, pen_at(rect_take_top(&area, 1), 0));

    g_autoptr(GArray) points = g_array_new(FALSE, FALSE, sizeof(PlotPoint));
    int current = alternatives_current(alternatives, workspace);
    /* The beaten choices come first, so that the best lie on top of them. */
    for (int best = 0; best < 2; best++) {
        for (int i = 0; i < self->list.count; i++) {
            const Snapshot *choice = alternatives_at(alternatives, i);
            if (best != !alternatives_better(alternatives, choice))
                continue;
            bool mix = alternatives_is_mix(choice);
            PlotPoint point = {.glyph = "×", .style = STYLE_DIM};
            if (mix)
                point = (PlotPoint){.glyph = MIX_GLYPH, .style = STYLE_GOOD, .on_curve = mixes};
            else if (best)
                point = (PlotPoint){.glyph = "●", .style = STYLE_ACCENT, .on_curve = !mixes};
            if (best && !mix && i != current && i != self->list.cursor &&
                (area.height > ROWS_FOR_PURE_LABELS || !plan_is_pure(choice->plan)))
                point.label = choice->name.text;
            point.click = (Event){ACTION_POINT, i};
            add_point(points, workspace, choice, point);
        }
    }
    area.height = MIN(area.height, MAX_PLOT_ROWS);
    add_measured_klds(points, workspace, &area);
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

/* How the best mix of a preset's size compares with the preset; empty if the mix is no better. */
static ShortText compare_with_best_mix(const Workspace *workspace, TradeoffsScreen *self,
                                       const Snapshot *preset)
{
    if (self->compared_bytes == preset->bytes &&
        self->compared_version == workspace->prediction_version)
        return self->comparison;
    g_autoptr(Plan) plan = plan_with_budget(self->alternatives.mix_basis, OPTION_SIZE,
                                            text_short("%" PRIu64, preset->bytes).text);
    g_autoptr(Layout) layout = workspace_try(workspace, plan, NULL);
    double kld = layout ? workspace_predict_layout(workspace, layout) : NAN;
    self->compared_bytes = preset->bytes;
    self->compared_version = workspace->prediction_version;
    self->comparison = (ShortText){""};
    if (kld < preset->kld * 0.995)
        self->comparison = text_short("; the best mix of that size has %.0f%% less",
                                      100 * (1 - kld / preset->kld));
    return self->comparison;
}

/* Sets the hint to what adopting the choice under the cursor would change. */
static void describe(App *app, TradeoffsScreen *self)
{
    const Workspace *workspace = app->workspace;
    const Snapshot *choice = alternatives_at(&self->alternatives, self->list.cursor);
    const char *name = choice->name.text;
    bool is_current = self->list.cursor == alternatives_current(&self->alternatives, workspace);
    ShortText size = size_change_text(workspace->now->bytes, choice->bytes);
    if (workspace->sensitivity) {
        ShortText kld = prediction_change_text(workspace->kld, choice->kld);
        ShortText change =
            is_current ? text_short("now, %s", loss_predicted_text(workspace, choice->kld).text)
                       : text_short("%s, ≈%s %s", size.text, loss_label(workspace), kld.text);
        app_hint(app, "%s: %s%s", name, change.text,
                 alternatives_is_mix(choice) ? "; [ and ] reach the sizes between"
                                             : compare_with_best_mix(workspace, self, choice).text);
        return;
    }
    const Snapshot *better = alternatives_better(&self->alternatives, choice);
    ShortText error = error_change_text(workspace->now->error, choice->error);
    ShortText change = is_current ? text_short("the current plan")
                                  : text_short("%s, error %s", size.text, error.text);
    if (alternatives_is_mix(choice))
        app_hint(app, "%s: %s; by weight error and a prior", name, change.text);
    else if (better)
        app_hint(app, "%s: %s; %s has less error in no more room", name, change.text,
                 better->name.text);
    else if (plan_is_pure(choice->plan))
        app_hint(app, "%s: %s; pure costs more than this shows", name, change.text);
    else
        app_hint(app, "%s: %s. For %s", name, change.text, plan_preset(choice->plan)->suits);
}

static void draw(App *app, void *state, Rect area)
{
    TradeoffsScreen *self = state;
    update(app, self);
    if (self->alternatives.requests)
        app_request_all(app, PRIORITY_CHOICES, self->alternatives.requests);
    bool wide = area.width >= ROOM_FOR_WIDE_TABLE;
    int table_width = wide ? WIDE_TABLE : NARROW_TABLE;
    if (app->workspace->sensitivity)
        table_width += KLD_WIDTH - ERROR_WIDTH;
    draw_table(app->workspace, self, rect_take_left(&area, table_width), wide);
    draw_plot(app->workspace, self, rect_padded(area));
    if (self->list.count > 0)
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
