/* The part of the workspace that predicts KL divergence from the model's sensitivity. */
#include "tui/workspace.h"

#include <math.h>

static double cost_of(const Workspace *workspace, size_t tensor, Slot slot)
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

/* The latest reading of a plan that is rounded in the same way tells what that way gains. */
static double scale_for(const Workspace *workspace, const Snapshot *snapshot)
{
    const GPtrArray *readings = workspace->gauge->readings;
    for (guint i = readings->len; i-- > 0;) {
        const GaugeReading *reading = readings->pdata[i];
        double scale = snapshot_same_method(reading->snapshot, snapshot)
                           ? reading->divergence.kld / sum_of(workspace, reading->snapshot)
                           : NAN;
        if (isfinite(scale) && scale > 0)
            return scale;
    }
    return NAN;
}

double workspace_predict(const Workspace *workspace, const Snapshot *snapshot)
{
    double sum = sum_of(workspace, snapshot),
           scale = isnan(sum) ? NAN : scale_for(workspace, snapshot);
    return isnan(scale) ? sum : scale * sum;
}

double workspace_predict_layout(const Workspace *workspace, const Layout *layout)
{
    Snapshot *snapshot = snapshot_new(layout);
    double kld = workspace_predict(workspace, snapshot);
    snapshot_free(snapshot);
    return kld;
}

ShortText workspace_prediction_proviso(const Workspace *workspace)
{
    const Layout *layout = workspace->layout;
    const char *method = plan_text(layout->plan, OPTION_METHOD);
    bool calibrated = *workspace->now->method.text;
    if (workspace->rescaled)
        return (ShortText){""};
    if (calibrated && method && !g_str_equal(method, "imatrix"))
        return text_short(" before %s", method);
    return text_short(
        "%s", !calibrated && format_is(layout->target.format, FORMAT_GGUF) ? " if imatrix" : "");
}

double workspace_predict_tensor(const Workspace *workspace, size_t tensor, Slot slot)
{
    return workspace->sensitivity ? workspace->kld_scale * cost_of(workspace, tensor, slot) : NAN;
}

void workspace_update_prediction(Workspace *workspace)
{
    const Costs *found =
        surveyor_find(workspace->by_sensitivity, workspace->catalog, workspace_plan(workspace));
    costs_unref(workspace->sensitivity);
    workspace->sensitivity = found ? costs_ref(found) : NULL;
    double scale = scale_for(workspace, workspace->now);
    workspace->rescaled = !isnan(scale);
    workspace->kld_scale = workspace->rescaled ? scale : 1;
    workspace->kld = workspace->kld_scale * sum_of(workspace, workspace->now);
    workspace->prediction_version++;
    workspace->figures_version++;
}
