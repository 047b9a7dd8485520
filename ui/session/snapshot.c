#include "session/snapshot.h"

#include <math.h>

static ShortText method_of(const Layout *layout)
{
    const char *method = plan_named_method(layout->plan);
    if (method && layout_calibrates(layout) && !layout->refusal && !g_str_equal(method, "rtn"))
        return text_short(" + %s", method);
    return text_short("%s", layout_has_importance(layout) ? " + imatrix" : "");
}

Snapshot *snapshot_new(const Layout *layout)
{
    Snapshot *snapshot = g_new(Snapshot, 1);
    *snapshot = (Snapshot){
        .plan = plan_copy(layout->plan),
        .recipe = catalog_recipe(layout->catalog, layout->plan),
        .name = layout_type_name(layout),
        .method = method_of(layout),
        .samples = layout_calibration(layout, 1, NULL).samples,
        .bytes = layout->bytes,
        .bits_per_weight = layout_bits_per_weight(layout),
        .slots = g_new(TypeSlot, layout->count),
        .count = layout->count,
        .kld = NAN,
    };
    for (size_t i = 0; i < layout->count; i++)
        snapshot->slots[i] = slot_of(layout->tensors[i].type);
    return snapshot;
}

void snapshot_free(Snapshot *snapshot)
{
    if (!snapshot)
        return;
    plan_free(snapshot->plan);
    g_free(snapshot->recipe);
    g_free(snapshot->slots);
    g_free(snapshot);
}

void snapshot_measure(Snapshot *snapshot, const NmseEstimate *const *estimates,
                      const Catalog *catalog)
{
    ErrorSum sum = {0};
    for (size_t i = 0; i < catalog->count; i++)
        error_sum_add(&sum, estimates[snapshot->slots[i]][i], snapshot->slots[i],
                      catalog_weights(catalog, i));
    snapshot->error = error_sum_estimate(&sum);
}

bool snapshot_same_method(const Snapshot *a, const Snapshot *b)
{
    static const OptionId deciding[] = {OPTION_EFFORT, OPTION_SAMPLES, OPTION_PRECISION,
                                        OPTION_PRE_TOKENIZER};
    for (size_t i = 0; i < G_N_ELEMENTS(deciding); i++)
        if (g_strcmp0(plan_text(a->plan, deciding[i]), plan_text(b->plan, deciding[i])) != 0)
            return false;
    return g_str_equal(a->method.text, b->method.text) && a->samples == b->samples &&
           g_strcmp0(plan_calibration(a->plan, 1, NULL).text,
                     plan_calibration(b->plan, 1, NULL).text) == 0 &&
           a->count == b->count && g_str_equal(a->recipe, b->recipe);
}

GArray *snapshot_requests(Snapshot *const *snapshots, size_t count, size_t tensor_count)
{
    g_autofree TypeSlotSet *slots = g_new0(TypeSlotSet, tensor_count);
    for (size_t i = 0; i < count; i++)
        for (size_t tensor = 0; snapshots[i] && tensor < tensor_count; tensor++)
            slots[tensor] |= TYPE_BIT(snapshots[i]->slots[tensor]);
    return measure_requests_spread(slots, tensor_count);
}
