/* The part of a layout that lays out the projector beside the text model. */
#include "plan/layout/steps.h"

/* The projector's matrices all take one type, by round-to-nearest. Of the text model's plan it
 * keeps the inputs, which it must not replace, and the way that the source is read. */
static Plan *plan_projector(const Plan *text, const Type *type)
{
    static const OptionId shared[] = {OPTION_MODEL,       OPTION_LORA,    OPTION_IMATRIX,
                                      OPTION_CALIBRATION, OPTION_PARENTS, OPTION_STREAM,
                                      OPTION_MEMORY};
    Plan *plan = plan_new();
    for (size_t i = 0; i < G_N_ELEMENTS(shared); i++)
        for (size_t index = 0; index < plan_count(text, shared[i]); index++) {
            const PlanValue *value = plan_value(text, shared[i], index);
            plan_put(plan, shared[i], value->text, value->origin);
        }
    plan_put(plan, OPTION_FORMAT, "gguf", ORIGIN_PLANNER);
    plan_put(plan, OPTION_TYPE, preset_of_type(type)->name, ORIGIN_PLANNER);
    plan_put(plan, OPTION_PURE, "true", ORIGIN_PLANNER);
    plan_put(plan, OPTION_METHOD, "rtn", ORIGIN_PLANNER);
    return plan;
}

const Type *layout_stated_projector_type(const Layout *layout)
{
    const char *stated = plan_text(layout->plan, OPTION_MMPROJ);
    return stated ? type_named(stated) : NULL;
}

bool lay_out_projector(Layout *layout, GError **error)
{
    const Catalog *catalog = layout->catalog;
    const Projector *projector = &catalog->projector;
    const Type *stated = layout_stated_projector_type(layout);
    bool is_unwanted = plan_says(layout->plan, OPTION_MMPROJ, "none");
    if (is_unwanted && projector->adapted)
        warnings_add(layout->warnings, "lora-keys-left-out",
                     "the LoRA also changes the encoders, which --mmproj none leaves out; the base "
                     "model's projector lacks those changes, so drop that flag to keep them");
    if (projector->tensors == 0 || is_unwanted)
        return true;
    if (projector->problem && stated) {
        status_fail(error, "%s; --mmproj none writes the text model alone",
                    projector->problem->message);
        return plan_cite(layout->plan, OPTION_MMPROJ, error);
    }
    if (projector->problem) {
        g_autofree char *loss = projector_describe_loss(projector, catalog->model);
        warnings_add(layout->warnings, "projector-left-out", "%s", loss);
        return true;
    }
    const Type *type = stated && !plan_is_off(layout->plan) ? stated : catalog->float_type;
    g_autoptr(Plan) plan = plan_projector(layout->plan, type);
    layout->projector = layout_new(catalog->projector_catalog, plan, NULL, NULL, NULL, error);
    return layout->projector != NULL;
}
