#include "tui/tally.h"

#include <math.h>

Estimate error_sum_estimate(const ErrorSum *sum)
{
    float nmse = (float)mean_error_nmse(&sum->mean);
    if (sum->counts[FIGURE_FAILED] > 0)
        return (Estimate){nmse, FIGURE_FAILED};
    if (sum->counts[FIGURE_UNKNOWN] > 0)
        return (Estimate){nmse, nmse > 0 || sum->counts[FIGURE_ESTIMATE] > 0 ? FIGURE_ESTIMATE
                                                                             : FIGURE_UNKNOWN};
    return (Estimate){nmse, sum->counts[FIGURE_ESTIMATE] > 0 ? FIGURE_ESTIMATE : FIGURE_EXACT};
}

ShortText estimate_text(Estimate estimate)
{
    if (estimate.certainty < FIGURE_ESTIMATE)
        return text_short(estimate.certainty == FIGURE_FAILED ? "bad" : "…");
    ShortText figure = nmse_text(estimate.nmse);
    return estimate.certainty == FIGURE_ESTIMATE && figure.text[0] != '<'
               ? text_short("~%s", figure.text)
               : figure;
}

Style estimate_style(Estimate estimate)
{
    if (estimate.certainty == FIGURE_FAILED)
        return STYLE_BAD;
    return estimate.certainty == FIGURE_UNKNOWN || estimate.nmse == 0 ? STYLE_DIM : STYLE_PLAIN;
}

ShortText estimate_decibels(Estimate estimate)
{
    double decibels = nmse_decibels(estimate.nmse);
    return estimate_percent(estimate) > 0 ? text_short("%.*f dB", decibels < 99.95, decibels)
                                          : (ShortText){""};
}

double estimate_percent(Estimate estimate)
{
    return estimate.certainty >= FIGURE_ESTIMATE ? 100 * sqrt((double)estimate.nmse) : 0;
}

ShortText shape_glyphs(const Shape *shape)
{
    g_autoptr(GString) text = g_string_new(shape_text(shape).text);
    g_string_replace(text, "x", "×", 0);
    return text_short("%s", text->str);
}

ShortText size_change_text(uint64_t before, uint64_t after)
{
    return text_short("%c%s", after < before ? '-' : '+',
                      text_bytes(MAX(before, after) - MIN(before, after)).text);
}

ShortText error_change_text(Estimate before, Estimate after)
{
    if (MIN(before.certainty, after.certainty) < FIGURE_ESTIMATE)
        return text_short("…");
    double change = estimate_percent(after) - estimate_percent(before);
    return text_short("%+.*f%%",
                      fabs(change) >= 9.995                ? 1
                      : change != 0 && fabs(change) < 0.01 ? 3
                                                           : 2,
                      change);
}

Style change_style(double before, double after)
{
    return after < before ? STYLE_GOOD : after > before ? STYLE_WARNING : STYLE_DIM;
}

Snapshot *snapshot_new(const Layout *layout)
{
    Snapshot *snapshot = g_new(Snapshot, 1);
    *snapshot =
        (Snapshot){plan_copy(layout->plan),        layout_type_name(layout),   layout->bytes,
                   layout_bits_per_weight(layout), g_new(Slot, layout->count), {0, FIGURE_UNKNOWN}};
    for (size_t i = 0; i < layout->count; i++)
        snapshot->slots[i] = slot_of(layout->tensors[i].type);
    return snapshot;
}

void snapshot_free(Snapshot *snapshot)
{
    if (!snapshot)
        return;
    plan_free(snapshot->plan);
    g_free(snapshot->slots);
    g_free(snapshot);
}

void snapshot_measure(Snapshot *snapshot, const Preview *preview, const Catalog *catalog)
{
    const Estimate *const *estimates = preview_estimates(preview);
    ErrorSum sum = {0};
    for (size_t i = 0; i < catalog->count; i++)
        error_sum_add(&sum, estimates[snapshot->slots[i]][i], catalog_weights(catalog, i));
    snapshot->error = error_sum_estimate(&sum);
}

GArray *wishes_spread(const SlotSet *slots, size_t tensor_count)
{
    /* A prime, so that it shares no period with a model's blocks. */
    enum { STRIDE = 61 };
    guint total = 0, next = 0;
    for (size_t tensor = 0; tensor < tensor_count; tensor++)
        total += (guint)__builtin_popcount(slots[tensor]);
    GArray *wishes = g_array_set_size(g_array_new(FALSE, FALSE, sizeof(Wish)), total);
    for (uint32_t first = 0; first < STRIDE; first++)
        for (uint32_t tensor = first; tensor < tensor_count; tensor += STRIDE)
            for (SlotSet left = slots[tensor]; left; left &= left - 1)
                g_array_index(wishes, Wish, next++) = (Wish){tensor, (Slot)__builtin_ctz(left)};
    return wishes;
}

GArray *snapshot_wishes(Snapshot *const *snapshots, size_t count, size_t tensor_count)
{
    g_autofree SlotSet *slots = g_new0(SlotSet, tensor_count);
    for (size_t i = 0; i < count; i++)
        for (size_t tensor = 0; snapshots[i] && tensor < tensor_count; tensor++)
            slots[tensor] |= 1U << snapshots[i]->slots[tensor];
    return wishes_spread(slots, tensor_count);
}
