/* The workspace's sums over tensors: the predicted KL divergence, and the totals of a group.
 *
 * The sensitivity gives cost(i, t), the KL divergence from quantizing tensor i alone to type t. A
 * plan's prediction is scale * sum_i cost(i, type_i). The scale is 1 until a plan of the same
 * method is measured, and then that plan's measured KL divergence over its sum of costs. */
#include "session/workspace.h"

#include <math.h>

static double cost_of(const Workspace *workspace, size_t tensor, TypeSlot slot)
{
    const Catalog *catalog = workspace->catalog;
    return costs_get(workspace->sensitivity, catalog, tensor,
                     slot_type(slot, &catalog->tensors[tensor]));
}

static double sum_of(const Workspace *workspace, const Snapshot *snapshot)
{
    if (!workspace->sensitivity || !workspace_can_measure(workspace, snapshot))
        return NAN;
    double sum = 0;
    for (size_t i = 0; i < snapshot->count; i++)
        sum += cost_of(workspace, i, snapshot->slots[i]);
    return sum;
}

static double scale_of(const Workspace *workspace, const KldMeasurement *result)
{
    double scale = kld_result_loss(&result->divergence) / sum_of(workspace, result->snapshot);
    return isfinite(scale) && scale > 0 ? scale : NAN;
}

/* What turns the sum of a plan's costs into a measured KL divergence: the plan's own measurement,
 * or the latest of a plan with the same method. NAN if there is neither. */
static double scale_for(const Workspace *workspace, const Snapshot *snapshot)
{
    const KldMeasurement *own = kld_task_find(workspace->kld_task, snapshot);
    double scale = own ? scale_of(workspace, own) : NAN;
    const GPtrArray *results = workspace->kld_task->results;
    for (guint i = results->len; isnan(scale) && i-- > 0;) {
        const KldMeasurement *result = results->pdata[i];
        if (snapshot_same_method(result->snapshot, snapshot))
            scale = scale_of(workspace, result);
    }
    return scale;
}

/* Measurements and predictions come from different text, and differ by a factor that has nothing
 * to do with the plans. So another plan takes a scale of its own only if the current plan has one,
 * and otherwise shares the current plan's. */
double workspace_predict(const Workspace *workspace, const Snapshot *snapshot)
{
    double sum = sum_of(workspace, snapshot);
    if (isnan(sum) || !workspace->rescaled)
        return sum;
    double scale = scale_for(workspace, snapshot);
    return sum * (isnan(scale) ? workspace->kld_scale : scale);
}

double workspace_predict_layout(const Workspace *workspace, const Layout *layout)
{
    Snapshot *snapshot = snapshot_new(layout);
    double kld = workspace_predict(workspace, snapshot);
    snapshot_free(snapshot);
    return kld;
}

ShortText workspace_prediction_caveat(const Workspace *workspace)
{
    const Layout *layout = workspace->layout;
    const char *method = plan_named_method(layout->plan);
    bool calibrated = *workspace->now->method.text;
    if (workspace->rescaled)
        return (ShortText){""};
    if (calibrated && method && !g_str_equal(method, "imatrix"))
        return text_short(" before %s", method);
    bool lacks_imatrix = !calibrated && layout->target.format->takes_importance;
    return text_short("%s", lacks_imatrix ? " if imatrix" : "");
}

double workspace_predict_tensor(const Workspace *workspace, size_t tensor, TypeSlot slot)
{
    return workspace->sensitivity ? workspace->kld_scale * cost_of(workspace, tensor, slot) : NAN;
}

void workspace_update_prediction(Workspace *workspace)
{
    const Costs *found =
        cost_task_find(workspace->sensitivity_task, workspace->catalog, workspace_plan(workspace));
    costs_unref(workspace->sensitivity);
    workspace->sensitivity = found ? costs_ref(found) : NULL;
    double scale = scale_for(workspace, workspace->now);
    workspace->rescaled = !isnan(scale);
    workspace->kld_scale = workspace->rescaled ? scale : 1;
    workspace->kld = workspace->kld_scale * sum_of(workspace, workspace->now);
    workspace->prediction_version++;
    workspace->errors_version++;
}

/* The type shared by the tensors that are never quantized, or by the others; NULL if they differ.
 */
static const Type *shared_type(const TensorState *states, const uint32_t *tensors, size_t count,
                               bool fixed)
{
    const Type *type = NULL;
    for (size_t i = 0; i < count; i++) {
        const TensorState *state = &states[tensors[i]];
        if ((state->reason == REASON_FIXED) != fixed)
            continue;
        if (type && type != state->type)
            return NULL;
        type = state->type;
    }
    return type;
}

GroupTotals workspace_total(const Workspace *workspace, const uint32_t *tensors, size_t count)
{
    GroupTotals total = {.tensors = count};
    ErrorSum sum = {0};
    for (size_t i = 0; i < count; i++) {
        const TensorState *state = &workspace->tensors[tensors[i]];
        error_sum_add(&sum, state->error, state->slot, state->weights);
        total.bytes += state->bytes;
        total.marked += workspace->marks[tensors[i]];
        total.editable += state->reason != REASON_FIXED;
        total.excluded += state->reason == REASON_EXCLUDED;
        total.by_rule += state->reason == REASON_RULE;
        total.spared += state->reason == REASON_SPARED;
        total.by_budget += state->reason == REASON_BUDGET;
        total.by_ratio += state->reason == REASON_RATIO;
        total.substituted += state->substituted;
        total.unlike_pinned +=
            workspace->pinned && workspace->pinned->slots[tensors[i]] != state->slot;
    }
    for (size_t i = 0; workspace->sensitivity && i < count; i++)
        total.kld +=
            workspace_predict_tensor(workspace, tensors[i], workspace->tensors[tensors[i]].slot);
    total.weights = error_sum_weights(&sum);
    total.error = error_sum_estimate(&sum);
    total.type = shared_type(workspace->tensors, tensors, count, total.editable == 0);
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
    if (total->spared != total->editable)
        return text_short("preset");
    while (workspace->tensors[*tensors].reason == REASON_FIXED)
        tensors++;
    return text_short("%s", layout_reason(workspace->layout, *tensors));
}
