#include "plan/select/prior.h"

#include "base/embedded.h"
#include "plan/tensor_tree.h"

#include <math.h>

/* Of the first entry that has one of the name's parts, from the last part back; NULL if none. */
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

/* The tensors that have one of the outline's roles. */
typedef struct {
    const json_t *entry;
    double weights;
    int32_t first_block, last_block;
} RoleShare;

float *prior_factors(const Export *export)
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
