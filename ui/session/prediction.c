/* The part of the workspace that predicts KL divergence from the model's sensitivity. */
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

static double scale_of_reading(const Workspace *workspace, const KldReading *reading)
{
    double scale = reading->divergence.kld / sum_of(workspace, reading->snapshot);
    return isfinite(scale) && scale > 0 ? scale : NAN;
}

/* What turns the sum of a plan's costs into a measured KL divergence: the plan's own reading, or
 * the latest of a plan with the same method. NAN if there is neither. */
static double scale_for(const Workspace *workspace, const Snapshot *snapshot)
{
    const KldReading *own = kld_task_find(workspace->kld_task, snapshot);
    double scale = own ? scale_of_reading(workspace, own) : NAN;
    const GPtrArray *readings = workspace->kld_task->readings;
    for (guint i = readings->len; isnan(scale) && i-- > 0;) {
        const KldReading *reading = readings->pdata[i];
        if (snapshot_same_method(reading->snapshot, snapshot))
            scale = scale_of_reading(workspace, reading);
    }
    return scale;
}

/* A measured figure and a predicted one come from different text, and differ by a factor that has
 * nothing to do with the plans. So a plan has a scale of its own only if the current plan has one
 * too, and otherwise takes the current plan's. */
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
    return text_short(
        "%s", !calibrated && format_is(layout->target.format, FORMAT_GGUF) ? " if imatrix" : "");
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
    workspace->figures_version++;
}
