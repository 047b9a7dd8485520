#include "tui/snapshot.h"

#include "measure/error_sum.h"

Snapshot *snapshot_new(const Layout *layout)
{
    Snapshot *snapshot = g_new(Snapshot, 1);
    *snapshot = (Snapshot){
        .plan = plan_copy(layout->plan),
        .recipe = catalog_recipe(layout->catalog, layout->plan),
        .name = layout_type_name(layout),
        .method = layout_has_importance(layout) ? " + imatrix"
                  : layout->awq                 ? " + awq"
                                                : "",
        .bytes = layout->bytes,
        .bits_per_weight = layout_bits_per_weight(layout),
        .slots = g_new(Slot, layout->count),
        .count = layout->count,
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

void snapshot_measure(Snapshot *snapshot, const Estimate *const *estimates, const Catalog *catalog)
{
    ErrorSum sum = {0};
    for (size_t i = 0; i < catalog->count; i++)
        error_sum_add(&sum, estimates[snapshot->slots[i]][i], snapshot->slots[i],
                      catalog_weights(catalog, i));
    snapshot->error = error_sum_estimate(&sum);
}

GArray *snapshot_wishes(Snapshot *const *snapshots, size_t count, size_t tensor_count)
{
    g_autofree SlotSet *slots = g_new0(SlotSet, tensor_count);
    for (size_t i = 0; i < count; i++)
        for (size_t tensor = 0; snapshots[i] && tensor < tensor_count; tensor++)
            slots[tensor] |= TYPE_BIT(snapshots[i]->slots[tensor]);
    return wishes_spread(slots, tensor_count);
}
