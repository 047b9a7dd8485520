/* The part of a layout that decides whether the weights can be converted as they arrive. */
#include "model/fetch.h"
#include "plan/layout/steps.h"

bool layout_streams(const Layout *layout)
{
    return plan_says(layout->plan, OPTION_STREAM, "true") &&
           model_is_remote(layout->catalog->model);
}

static bool refuse(const Layout *layout, const char *cause, const char *way_out, GError **error)
{
    const Model *model = layout->catalog->model;
    status_fail(error,
                "%s: --stream reads the weights once, and %s before they are converted; %s, or "
                "drop --stream to download %s",
                model->path, cause, way_out, text_bytes(model_missing_bytes(model)).text);
    return plan_cite(layout->plan, OPTION_STREAM, error);
}

bool check_stream(const Layout *layout, GError **error)
{
    if (!layout_streams(layout))
        return true;
    if (layout->wants_costs == COSTS_MEASURED)
        return refuse(layout, "choosing types by sensitivity runs the model",
                      "choose from samples with --method rtn and no --calibration", error);
    if (layout->static_activations)
        return refuse(layout, "static activations run the model", "use --activations dynamic",
                      error);
    if (layout_calibrates(layout))
        return refuse(layout,
                      text_short("the %s method runs the model", layout_method(layout)).text,
                      format_is(layout->target.format, FORMAT_GGUF)
                          ? "use --method rtn or a ready --imatrix FILE"
                          : "use --method rtn",
                      error);
    return layout->unmeasured->len == 0 ||
           refuse(layout, "--mix-order error measures them all", "use --mix-order spread", error);
}
