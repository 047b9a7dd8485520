#include "plan/select/costs.h"

#include "base/embedded.h"
#include "encode/encoding.h"
#include "plan/layout/steps.h"
#include "plan/tensor_tree.h"

#include <math.h>

static char *key_of(const Catalog *catalog, const Plan *plan, CostKind kind)
{
    g_autofree char *recipe = catalog_recipe(catalog, plan);
    CalibrationRequest request =
        kind == COSTS_MEASURED ? plan_calibration(plan, 1, NULL) : (CalibrationRequest){0};
    return g_strdup_printf("%s\n%s\n%zu\n%s\n%s\n%s\n%zu %d", catalog->source, catalog->family,
                           catalog->count, recipe, request.text ? request.text : "",
                           request.pre_tokenizer ? request.pre_tokenizer : "", request.samples,
                           request.runtime.float32);
}

Costs *costs_new(const Catalog *catalog, const Plan *plan, CostKind kind)
{
    Costs *costs = g_atomic_rc_box_new0(Costs);
    costs->kind = kind;
    costs->key = key_of(catalog, plan, kind);
    return costs;
}

Costs *costs_ref(const Costs *costs)
{
    return g_atomic_rc_box_acquire((Costs *)costs);
}

static void costs_clear(void *pointer)
{
    Costs *costs = pointer;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++)
        g_free(costs->by_slot[slot]);
    g_free(costs->key);
}

void costs_unref(Costs *costs)
{
    if (costs)
        g_atomic_rc_box_release_full(costs, costs_clear);
}

bool costs_serve(const Costs *costs, const Catalog *catalog, const Plan *plan)
{
    g_autofree char *key = costs ? key_of(catalog, plan, costs->kind) : NULL;
    return key && g_str_equal(key, costs->key);
}

float costs_get(const Costs *costs, const Catalog *catalog, size_t tensor, const Type *type)
{
    const ExportTensor *source = &catalog->tensors[tensor];
    if (source->fixed_type || encoding_is_lossless(source->view, type))
        return 0;
    const float *by_tensor = costs->by_slot[slot_of(type)];
    return by_tensor ? by_tensor[tensor] : NAN;
}

/* GGUF's sensitivity is measured with an importance matrix, so it says little about rtn. */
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

static void warn_of_prior(Layout *layout, const char *chooser, const char *why_no_calibration)
{
    const char *cause = "not by measured sensitivity; for that, add --calibration built-in or a "
                        "calibrated --method";
    if (why_no_calibration)
        cause = "since sensitivity cannot be measured: ";
    else if (rules_out_sensitivity(layout))
        cause = "since measured sensitivity does not hold for rtn; it does for --method imatrix";
    warnings_add(layout->warnings, "costs-by-prior",
                 "the %s goes by weight error and a prior by role and depth, %s%s", chooser, cause,
                 why_no_calibration ? why_no_calibration : "");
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

/* The first entry that has one of the name's parts, from the last part back; NULL if none. */
static const json_t *entry_for(const json_t *entries, const char *name)
{
    g_auto(GStrv) parts = g_strsplit(name, ".", -1);
    for (guint i = g_strv_length(parts); i-- > 0;) {
        size_t index, place;
        const json_t *entry, *known;
        json_array_foreach (entries, index, entry)
            json_array_foreach (json_object_get(entry, "names"), place, known)
                if (g_str_equal(json_string_value(known), parts[i]))
                    return entry;
    }
    return NULL;
}

static double number_in(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static double cost_of(const json_t *entry, const Model *model)
{
    const json_t *own =
        json_object_get(json_object_get(entry, "by_architecture"), model->architecture);
    return own ? json_number_value(own) : number_in(entry, "cost");
}

/* The list spans the blocks evenly; `depth` is from 0 to 1. */
static double at_depth(const json_t *factors, double depth)
{
    if (json_array_size(factors) == 0)
        return 1;
    double place = depth * (double)(json_array_size(factors) - 1), part = place - floor(place);
    return (1 - part) * json_number_value(json_array_get(factors, (size_t)floor(place))) +
           part * json_number_value(json_array_get(factors, (size_t)ceil(place)));
}

/* The tensors that have one role of the TensorTree. */
typedef struct {
    const json_t *entry;
    double weights;
    int32_t first_block, last_block;
} RoleShare;

/* A role's cost is shared among its tensors by their weights:
 *
 *     prior = cost(role) * weights / weights of the role * by_depth(role, depth)
 *
 * Unlisted roles share the cost "others", and a tied embedding also bears the output's. */
float *costs_priors(const Export *export)
{
    json_auto_t *priors = embedded_json("priors.json");
    g_autoptr(TensorTree) tree = tensor_tree_new(export);
    g_autofree RoleShare *shares = g_new0(RoleShare, tree->roles->len);
    double all_weights = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        RoleShare *share = &shares[tree->places[i].role];
        int32_t block = tree->places[i].block;
        if (tensor->fixed_type)
            continue;
        if (share->weights == 0)
            *share = (RoleShare){entry_for(json_object_get(priors, "roles"), tensor->name), 0,
                                 block, block};
        share->weights += (double)shape_elements(&tensor->view->shape);
        share->first_block = MIN(share->first_block, block);
        share->last_block = MAX(share->last_block, block);
        all_weights += (double)shape_elements(&tensor->view->shape);
    }

    float *factors = g_new0(float, export->tensor_count);
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        const RoleShare *share = &shares[tree->places[i].role];
        if (tensor->fixed_type || share->weights == 0)
            continue;
        double weights = (double)shape_elements(&tensor->view->shape);
        double factor = share->entry
                            ? cost_of(share->entry, export->model) * weights / share->weights
                            : number_in(priors, "others") * weights / all_weights;
        if (tensor->tied)
            factor += cost_of(entry_for(json_object_get(priors, "roles"), "output"), export->model);
        if (share->last_block > share->first_block)
            factor *= at_depth(json_object_get(share->entry ? share->entry : priors, "by_depth"),
                               (double)(tree->places[i].block - share->first_block) /
                                   (share->last_block - share->first_block));
        factors[i] = (float)factor;
    }
    return factors;
}
