#include "tui/screens/detail.h"
#include "tui/widgets/loss_text.h"

#include <math.h>

enum {
    ROOM_FOR_SIDE_PANE = 140,
    ROWS_FOR_SIDE_PANE = 25,
    SIDE_WIDTH = 52,
    LABEL_WIDTH = 8,
    NARROW_BINS = 16,
    SIDE_TEXT_ROWS = 24,
    TALLEST_HISTOGRAM = 8,
    ROOM_FOR_STATS = 60
};

/* What the pane is about. A group's histograms and statistics are those of its worst tensor. */
typedef struct {
    Selection selection;
    GroupTotals total;
    ErrorStats stats;
    bool measured;
    const char *mark; /* "~" on estimates */
    uint32_t subject;
    const Histograms *histograms; /* or NULL */
} Detail;

Rect detail_take_pane(Rect *area)
{
    if (area->width >= ROOM_FOR_SIDE_PANE && area->height >= ROWS_FOR_SIDE_PANE)
        return rect_take_right(area, SIDE_WIDTH);
    return detail_take_foot(area);
}

Rect detail_take_foot(Rect *area)
{
    /* A title, two histograms that take a fifth of the room, and a last line. */
    return rect_take_bottom(area, 2 + 2 * CLAMP(area->height / 11, 1, 3));
}

static bool is_worse(const TensorState *a, const TensorState *b)
{
    return a->error.nmse > b->error.nmse ||
           (a->error.nmse == b->error.nmse && a->weights > b->weights);
}

static Detail gather(App *app, Selection selection)
{
    const Workspace *workspace = app->workspace;
    const TypeSlot *slots = workspace->now->slots;
    Detail detail = {selection, workspace_total(workspace, selection.tensors, selection.count),
                     .subject = selection.tensors[0]};
    for (size_t i = 0; i < selection.count; i++)
        if (is_worse(&workspace->tensors[selection.tensors[i]],
                     &workspace->tensors[detail.subject]))
            detail.subject = selection.tensors[i];
    const ErrorMeasurement *measurement =
        preview_measurement(workspace->preview, detail.subject, slots[detail.subject]);
    detail.stats = measurement->stats;
    detail.mark = measurement->certainty == CERTAINTY_EXACT ? "" : "~";
    detail.measured = detail.stats.count > 0;
    detail.histograms =
        preview_histograms(workspace->preview, detail.subject, slots[detail.subject]);
    app_request(app, PRIORITY_HISTOGRAMS, detail.subject, slots[detail.subject]);
    return detail;
}

/* Of the weights, or of their errors. `rect.width` divides HISTOGRAM_BINS. */
static void draw_histogram(Rect rect, const Histograms *histograms, bool of_errors)
{
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    double columns[HISTOGRAM_BINS] = {0}, tallest = 1;
    if (!histograms)
        return;
    const uint32_t *bins = of_errors ? histograms->errors : histograms->weights;
    Style style = of_errors ? STYLE_WARNING : STYLE_ACCENT;
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++) {
        double *column = &columns[bin * rect.width / HISTOGRAM_BINS];
        *column += bins[bin];
        tallest = MAX(tallest, *column);
    }
    for (int row = 0; row < rect.height; row++) {
        Pen pen = pen_at(rect, row);
        for (int x = 0; x < rect.width; x++) {
            int eighths =
                (int)ceil(columns[x] / tallest * rect.height * 8) - 8 * (rect.height - 1 - row);
            bool empty = eighths <= 0 && row == rect.height - 1;
            pen_text(&pen, empty ? STYLE_DIM : style, blocks[CLAMP(eighths, empty, 8)]);
        }
    }
}

static void add_stat(GArray *pieces, const Detail *detail, const char *name, ShortText value,
                     int rank)
{
    bool is_number = g_ascii_isdigit(value.text[0]) && value.text[1];
    ShortText marked = text_short("%s%s", is_number ? detail->mark : "", value.text);
    Piece pair[] = {
        {text_short("%s%s ", pieces->len ? "  " : "", name), STYLE_DIM, rank, {0}},
        {detail->measured ? marked : text_short("…"), STYLE_PLAIN, rank, {0}},
    };
    g_array_append_vals(pieces, pair, G_N_ELEMENTS(pair));
}

typedef enum { WEIGHT_STATS = 1, ERROR_STATS = 2, QUALITY_STATS = 4 } StatGroup;

static void draw_stats(const Detail *detail, Pen pen, unsigned shown)
{
    const ErrorStats *stats = &detail->stats;
    g_autoptr(GArray) pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
    if (shown & WEIGHT_STATS) {
        add_stat(pieces, detail, "rms", text_short("%.3g", stats_rms(stats)), 0);
        add_stat(pieces, detail, "max", text_short("%.3g", (double)stats->peak), 1);
        add_stat(pieces, detail, "outliers",
                 text_short("%.2g%%", 100 * (double)stats->outliers / (double)MAX(stats->count, 1)),
                 0);
    }
    if (shown & ERROR_STATS) {
        add_stat(pieces, detail, "rmse", text_short("%.2g", stats_rmse(stats)), 0);
        add_stat(pieces, detail, "max", text_short("%.2g", (double)stats->peak_error), 1);
    }
    if (shown & QUALITY_STATS) {
        add_stat(pieces, detail, "SNR",
                 stats->noise > 0 ? text_short("%.1f dB", nmse_decibels(stats_nmse(stats)))
                                  : text_short("exact"),
                 2);
        add_stat(pieces, detail, "cos", text_short("%.4f", stats_cosine(stats)), 3);
    }
    pen_pieces(&pen, (const Piece *)(void *)pieces->data, pieces->len);
}

/* The types that fit one tensor, in order of size. */
typedef struct {
    const Type *types[TYPE_NAMED_COUNT];
    NmseEstimate errors[TYPE_NAMED_COUNT];
    double klds[TYPE_NAMED_COUNT]; /* predicted, where the sensitivity is known */
    int count, current;
} TypeChoices;

/* With little room, the older types of 32 weights give way where rows fit blocks of 256. */
static bool is_shown_type(const Layout *layout, size_t tensor, const Type *type, bool brief)
{
    size_t columns = layout->catalog->facts[tensor].columns;
    bool superseded = type->kind == TYPE_KIND_QUANTIZED && type != type_get(TYPE_Q8_0) &&
                      type->block_length < type_get(TYPE_Q4_K)->block_length &&
                      type_fits(type_get(TYPE_Q4_K), columns);
    return type_is_quantized(type) && layout_allows(layout, tensor, type) && !(brief && superseded);
}

static TypeChoices type_choices_of(App *app, uint32_t tensor, bool brief)
{
    const Workspace *workspace = app->workspace;
    const Type *own = workspace->layout->tensors[tensor].type;
    TypeChoices choices = {.count = 0};
    for (TypeId place = 0; place < TYPE_NAMED_COUNT; place++) {
        const Type *type = type_by_size(place);
        TypeId id = type_index(type);
        if (type != own && !is_shown_type(workspace->layout, tensor, type, brief))
            continue;
        choices.current = type == own ? choices.count : choices.current;
        choices.errors[choices.count] = workspace->estimates[id][tensor];
        choices.klds[choices.count] = workspace_predict_tensor(workspace, tensor, (TypeSlot)id);
        choices.types[choices.count++] = type;
        app_request(app, PRIORITY_NEARBY, tensor, (TypeSlot)id);
    }
    return choices;
}

static void draw_types_line(App *app, uint32_t tensor, Pen pen)
{
    TypeChoices choices = type_choices_of(app, tensor, true);
    Piece pieces[2 * TYPE_NAMED_COUNT];
    for (int i = 0; i < choices.count; i++) {
        int rank = ABS(i - choices.current);
        ShortText loss = app->workspace->sensitivity ? prediction_text(choices.klds[i])
                                                     : estimate_text(choices.errors[i]);
        Piece *pair = &pieces[2 * i];
        Event click = {ACTION_TYPE, 0};
        pair[0] = (Piece){text_short("%s ", choices.types[i]->name), STYLE_DIM, rank, click};
        pair[1] = (Piece){text_short("%s  ", loss.text), STYLE_PLAIN, rank, click};
        if (i == choices.current)
            pair[0].style = pair[1].style = STYLE_KEY;
    }
    pen_pieces(&pen, pieces, 2 * (size_t)choices.count);
}

static void draw_types_table(App *app, const Detail *detail, Rect rect)
{
    TypeChoices choices = type_choices_of(app, detail->subject, false);
    if (choices.count > rect.height)
        choices = type_choices_of(app, detail->subject, true);
    int shown = MIN(choices.count, rect.height);
    int first = CLAMP(choices.current - shown / 2, 0, choices.count - shown);
    bool predicts = app->workspace->sensitivity;
    double worst = 0;
    int name_width = 7;
    for (int i = first; i < first + shown; i++) {
        worst = fmax(worst, predicts ? choices.klds[i] : estimate_percent(choices.errors[i]));
        name_width = MAX(name_width, draw_width(choices.types[i]->name));
    }
    for (int i = first; i < first + shown; i++) {
        Pen pen = pen_at(rect, i - first);
        bool own = choices.types[i] == detail->total.type;
        uint64_t bytes =
            layout_form(app->workspace->layout, detail->subject, choices.types[i])->storage.bytes;
        pen_left(&pen, STYLE_ACCENT, 1, own ? "◆" : "");
        pen_left(&pen, own ? STYLE_STRONG : STYLE_PLAIN, name_width, choices.types[i]->name);
        pen_right(&pen, STYLE_PLAIN, 10, text_bytes(bytes).text);
        pen_right(&pen, estimate_style(choices.errors[i]), 7,
                  estimate_text(choices.errors[i]).text);
        if (predicts)
            pen_right(&pen, STYLE_PLAIN, 9, prediction_column_text(choices.klds[i]).text);
        pen_bar(&pen, STYLE_WARNING, pen_room(&pen),
                (predicts ? choices.klds[i] : estimate_percent(choices.errors[i])) / worst);
    }
}

static void draw_worst(const Workspace *workspace, const Detail *detail, Pen pen)
{
    g_autofree char *name = tensor_tree_name(workspace->tensor_tree, detail->subject);
    pen_format(&pen, STYLE_PLAIN, "%s ",
               estimate_text(workspace->tensors[detail->subject].error).text);
    pen_format(&pen, STYLE_DIM, "in %s, as above", name);
}

static bool shows_other_types(const Detail *detail)
{
    return detail->selection.count == 1 && detail->total.editable == 1;
}

static ShortText extent_of(const Workspace *workspace, const Detail *detail)
{
    if (detail->selection.count == 1)
        return shape_glyphs(&workspace->catalog->tensors[detail->subject].view->shape);
    return text_short("%s weights", text_count(detail->total.weights).text);
}

/* The selection's part of the predicted KL divergence; empty without a prediction. */
static ShortText prediction_of(const Workspace *workspace, const Detail *detail)
{
    double kld = detail->total.kld;
    if (!(kld > 0 && workspace->kld > 0))
        return (ShortText){""};
    double share = 100 * kld / workspace->kld;
    return text_short("%s %s, %s%.*f%% of the plan's", loss_label(workspace),
                      prediction_text(kld).text, share < 0.1 ? "<" : "", share < 9.95,
                      fmax(share, 0.1));
}

static void draw_at_foot(App *app, const Detail *detail, Rect pane)
{
    ShortText prediction = prediction_of(app->workspace, detail);
    g_autofree char *title =
        g_strconcat(detail->selection.name, " · ", extent_of(app->workspace, detail).text,
                    *prediction.text ? " · " : "", prediction.text, NULL);
    draw_rule(rect_take_top(&pane, 1), title);
    pane = rect_padded(pane);
    Pen pen = pen_at(rect_take_bottom(&pane, 1), 0);
    if (shows_other_types(detail)) {
        const Costs *costs = app->workspace->sensitivity;
        const char *label = costs ? "KLD in" : "types";
        pen_left(&pen, STYLE_DIM, LABEL_WIDTH - 1,
                 costs && costs->pooled ? loss_label(app->workspace) : label);
        draw_types_line(app, detail->subject, pen);
    } else if (detail->selection.count > 1) {
        pen_left(&pen, STYLE_DIM, LABEL_WIDTH - 1, "worst");
        draw_worst(app->workspace, detail, pen);
    }

    int bins = NARROW_BINS * CLAMP((pane.width - ROOM_FOR_STATS) / NARROW_BINS, 1, 3);
    int height = pane.height / 2;
    for (int errors = 0; errors < 2; errors++) {
        Rect strip = rect_take_top(&pane, height);
        pen = pen_at(rect_take_left(&strip, LABEL_WIDTH), height - 1);
        pen_text(&pen, STYLE_DIM, errors ? "error" : "weights");
        draw_histogram(rect_take_left(&strip, bins), detail->histograms, errors);
        rect_take_left(&strip, 1);
        draw_stats(detail, pen_at(strip, height - 1),
                   errors ? ERROR_STATS | QUALITY_STATS : WEIGHT_STATS);
    }
}

static void draw_tall_histogram(Rect *pane, const Detail *detail, bool of_errors, int height)
{
    Pen pen = pen_at(rect_take_top(pane, 1), 0);
    pen_text(&pen, STYLE_STRONG, of_errors ? "Error" : "Weights");
    Rect chart = rect_take_top(pane, height), axis = rect_take_top(pane, 1);
    chart.width = axis.width = HISTOGRAM_BINS / 2;
    draw_histogram(chart, detail->histograms, of_errors);
    pen = pen_at(axis, 0);
    pen_left(&pen, STYLE_DIM, axis.width / 2 - 1, text_short("-%d rms", HISTOGRAM_REACH).text);
    pen_text(&pen, STYLE_DIM, "0");
    pen_right(&pen, STYLE_DIM, pen_room(&pen), text_short("+%d rms", HISTOGRAM_REACH).text);
}

static void draw_at_side(App *app, const Detail *detail, Rect pane)
{
    const Workspace *workspace = app->workspace;
    draw_divider(rect_take_left(&pane, 1));
    pane = rect_padded(pane);
    Pen pen = pen_at(pane, 0);
    pen_tail(&pen, STYLE_KEY, pane.width, detail->selection.name);
    pen = pen_at(pane, 1);
    pen_text(&pen, STYLE_DIM, extent_of(workspace, detail).text);
    if (detail->selection.count == 1)
        pen_format(&pen, STYLE_DIM, ", written as %s",
                   workspace->catalog->tensors[detail->subject].name);
    ShortText prediction = prediction_of(workspace, detail);
    pen = pen_at(pane, 2);
    pen_format(&pen, STYLE_PLAIN, "%s%s", *prediction.text ? "Predicted " : "", prediction.text);
    rect_take_top(&pane, *prediction.text ? 4 : 3);

    int height = CLAMP((pane.height - SIDE_TEXT_ROWS) / 2, 2, TALLEST_HISTOGRAM);
    draw_tall_histogram(&pane, detail, false, height);
    draw_stats(detail, pen_at(rect_take_top(&pane, 2), 0), WEIGHT_STATS);
    draw_tall_histogram(&pane, detail, true, height);
    draw_stats(detail, pen_at(rect_take_top(&pane, 1), 0), ERROR_STATS);
    draw_stats(detail, pen_at(rect_take_top(&pane, 2), 0), QUALITY_STATS);

    pen = pen_at(rect_take_top(&pane, 1), 0);
    if (shows_other_types(detail)) {
        pen_text(&pen, STYLE_STRONG, "In other types");
        if (workspace->sensitivity)
            pen_format(&pen, STYLE_STRONG, ", with error and predicted %s", loss_label(workspace));
        draw_types_table(app, detail, pane);
    } else if (detail->selection.count > 1) {
        pen_text(&pen, STYLE_STRONG, "Worst error");
        draw_worst(workspace, detail, pen_at(pane, 0));
    }
}

static void set_hint(App *app, const Detail *detail)
{
    const Workspace *workspace = app->workspace;
    GroupTotals total = detail->total;
    ShortText share = text_short("%.2g%% of the file",
                                 100 * (double)total.bytes / (double)workspace->layout->bytes);
    if (total.bytes * 10 > workspace->layout->bytes * 9)
        share = text_short("most of the file");
    if (total.tensors > 1) {
        app_hint(app, "%zu tensors at %.2f bits per weight, %s", total.tensors,
                 8 * (double)total.bytes / (double)MAX(total.weights, 1), share.text);
    } else if (total.error.certainty == CERTAINTY_FAILED) {
        app_hint(app, "This tensor cannot be converted; ! says why");
    } else if (total.unlike_pinned) {
        const Type *pinned = slot_type(workspace->pinned->slots[detail->subject],
                                       &workspace->catalog->tensors[detail->subject]);
        g_autofree char *reason = layout_explain(workspace->layout, detail->subject);
        app_hint(app, "◇ %s in the pinned plan. %s", pinned->name, reason);
    } else {
        g_autofree char *reason = layout_explain(workspace->layout, detail->subject);
        if (total.editable && !total.substituted)
            app_hint(app, "%s; %s", reason, share.text);
        else
            app_hint(app, "%s", reason);
    }
}

void detail_draw(App *app, Selection selection, Rect pane)
{
    Detail detail = gather(app, selection);
    (pane.height >= ROWS_FOR_SIDE_PANE ? draw_at_side : draw_at_foot)(app, &detail, pane);
    set_hint(app, &detail);
}
