/* The part of the workspace that adds up a group of tensors. */
#include "session/workspace.h"

/* The type that they share, or NULL. */
static const Type *shared_type(const TensorState *costs, const uint32_t *tensors, size_t count,
                               bool fixed)
{
    const Type *type = NULL;
    for (size_t i = 0; i < count; i++) {
        const TensorState *cost = &costs[tensors[i]];
        if ((cost->reason == REASON_FIXED) != fixed)
            continue;
        if (type && type != cost->type)
            return NULL;
        type = cost->type;
    }
    return type;
}

GroupTotals workspace_total(const Workspace *workspace, const uint32_t *tensors, size_t count)
{
    GroupTotals total = {.tensors = count};
    ErrorSum sum = {0};
    for (size_t i = 0; i < count; i++) {
        const TensorState *cost = &workspace->costs[tensors[i]];
        error_sum_add(&sum, cost->error, cost->slot, cost->weights);
        total.bytes += cost->bytes;
        total.marked += workspace->marks[tensors[i]];
        total.editable += cost->reason != REASON_FIXED;
        total.excluded += cost->reason == REASON_EXCLUDED;
        total.by_rule += cost->reason == REASON_RULE;
        total.spared += cost->reason == REASON_SPARED;
        total.by_budget += cost->reason == REASON_BUDGET;
        total.by_ratio += cost->reason == REASON_RATIO;
        total.substituted += cost->substituted;
        total.unlike_pinned +=
            workspace->pinned && workspace->pinned->slots[tensors[i]] != cost->slot;
    }
    for (size_t i = 0; workspace->sensitivity && i < count; i++)
        total.kld +=
            workspace_predict_tensor(workspace, tensors[i], workspace->costs[tensors[i]].slot);
    total.weights = error_sum_weights(&sum);
    total.error = error_sum_estimate(&sum);
    total.type = shared_type(workspace->costs, tensors, count, total.editable == 0);
    return total;
}

ShortText workspace_reason(const Workspace *workspace, const uint32_t *tensors,
                           const GroupTotals *total)
{
    const struct {
        size_t count;
        const char *of_all, *of_some;
    } reasons[] = {{total->excluded, "excluded", "excluded"},
                   {total->by_rule, "rule", "by rule"},
                   {total->by_budget, "budget", "by budget"},
                   {total->by_ratio, "ratio", "by ratio"},
                   {total->substituted, "fallback", "fallback"}};
    if (total->tensors == 1 || total->editable == 0)
        return text_short("%s", layout_reason(workspace->layout, tensors[0]));
    for (size_t i = 0; i < G_N_ELEMENTS(reasons); i++) {
        if (reasons[i].count == total->editable)
            return text_short("%s", reasons[i].of_all);
        if (reasons[i].count > 0)
            return text_short("%s %s", text_count(reasons[i].count).text, reasons[i].of_some);
    }
    while (total->spared == total->editable && workspace->costs[*tensors].reason == REASON_FIXED)
        tensors++;
    return text_short("%s", total->spared == total->editable
                                ? layout_reason(workspace->layout, *tensors)
                                : "preset");
}
