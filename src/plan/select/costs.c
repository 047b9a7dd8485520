#include "plan/select/costs.h"

#include "encode/encoding.h"

#include <math.h>

static char *recipe_of(const Catalog *catalog, const Plan *plan, CostKind kind)
{
    g_autofree char *scheme = catalog_recipe(catalog, plan);
    CalibrationRequest request =
        kind == COSTS_MEASURED ? plan_calibration(plan, 1, NULL) : (CalibrationRequest){0};
    return g_strdup_printf("%s\n%s\n%zu\n%s\n%s\n%s\n%zu %d", catalog->source, catalog->family,
                           catalog->count, scheme, request.text ? request.text : "",
                           request.pre_tokenizer ? request.pre_tokenizer : "", request.samples,
                           request.runtime.float32);
}

Costs *costs_new(const Catalog *catalog, const Plan *plan, CostKind kind)
{
    Costs *costs = g_atomic_rc_box_new0(Costs);
    costs->kind = kind;
    costs->recipe = recipe_of(catalog, plan, kind);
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
    g_free(costs->recipe);
}

void costs_unref(Costs *costs)
{
    if (costs)
        g_atomic_rc_box_release_full(costs, costs_clear);
}

bool costs_serve(const Costs *costs, const Catalog *catalog, const Plan *plan)
{
    g_autofree char *recipe = costs ? recipe_of(catalog, plan, costs->kind) : NULL;
    return recipe && g_str_equal(recipe, costs->recipe);
}

float costs_get(const Costs *costs, const Catalog *catalog, size_t tensor, const Type *type)
{
    const ExportTensor *source = &catalog->tensors[tensor];
    if (source->fixed_type || encoding_is_lossless(source->view, type))
        return 0;
    const float *figures = costs->by_slot[slot_of(type)];
    return figures ? figures[tensor] : NAN;
}
