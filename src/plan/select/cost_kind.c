/* The part of a layout that decides which costs a budget or the mixed ratio goes by. */
#include "plan/layout/steps.h"

/* GGUF's sensitivity is that of rounding by importance, so it says little about plain rounding. */
static bool rules_out_sensitivity(const Layout *layout)
{
    return layout->target.format->takes_importance && plan_method(layout->plan) &&
           !plan_names_calibrated_method(layout->plan);
}

static bool asks_for_sensitivity(const Layout *layout)
{
    const Plan *plan = layout->plan;
    return !rules_out_sensitivity(layout) &&
           (plan_text(plan, OPTION_CALIBRATION) || layout->imatrix ||
            plan_names_calibrated_method(plan));
}

static void warn_of_prior(Layout *layout, const char *chooser, const char *why_not_run)
{
    const char *cause =
        why_not_run ? "since sensitivity cannot be measured: "
        : rules_out_sensitivity(layout)
            ? "since measured sensitivity does not hold for rtn; it does for --method imatrix"
            : "not by measured sensitivity; for that, add --calibration built-in or a calibrated "
              "--method";
    warnings_add(layout->warnings, "costs-by-prior",
                 "the %s goes by weight error and a prior by role and depth, %s%s", chooser, cause,
                 why_not_run ? why_not_run : "");
}

void choose_costs(Layout *layout, const Costs *costs)
{
    const Plan *plan = layout->plan;
    bool has_budget = plan_budget(plan) != OPTION_COUNT;
    if (plan_is_off(plan) || (!has_budget && !plan_says(plan, OPTION_MIX_ORDER, "sensitivity")))
        return;
    g_autofree char *why = layout_why_not_run(layout);
    if (!why && asks_for_sensitivity(layout)) {
        layout->wants_costs = COSTS_MEASURED;
    } else if (has_budget || plan_mix_ratio(plan) > 0) {
        layout->wants_costs = COSTS_BY_ERROR;
        warn_of_prior(layout, has_budget ? "budget" : "mixed ratio", why);
    }
    if (!costs || !costs_serve(costs, layout->catalog, plan))
        return;
    if (costs->kind == layout->wants_costs)
        layout->costs = costs_ref(costs);
    else if (has_budget && costs->kind == COSTS_BY_ERROR)
        layout->interim_costs = costs_ref(costs);
}
