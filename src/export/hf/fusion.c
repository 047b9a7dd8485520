#include "export/hf/fusion.h"

#include "formats/module_names.h"

#include <string.h>

static bool is_quantizable(const ExportTensor *tensor)
{
    return tensor->module && !tensor->fixed_type;
}

/* The length of what a layer's name shares with those fused with it: up to its last part, or up to
 * an expert's number, since one kernel takes all experts of a block. */
static size_t shared_length(const char *module)
{
    const char *number = module_expert_number(module), *dot = strrchr(module, '.');
    return number ? (size_t)(number - module) : dot ? (size_t)(dot - module) + 1 : 0;
}

/* Siblings lie together, so the one before a tensor in its ring is never far. */
static ExportTensor *fused_before(const Export *export, LayerRoles *roles, ExportTensor *tensor)
{
    enum { FARTHEST = 32 };
    bool is_expert = module_is_expert(tensor->module);
    int set = is_expert ? LAYER_UNFUSED : layer_role(roles, tensor->name)->fused_set;
    if (!is_expert && set == LAYER_UNFUSED)
        return NULL;
    size_t length = shared_length(tensor->module);
    size_t reach = MIN((size_t)(tensor - export->tensors), FARTHEST);
    for (size_t distance = 1; distance <= reach; distance++) {
        ExportTensor *other = tensor - distance;
        if (strncmp(other->name, tensor->name, length) != 0)
            break;
        if (is_quantizable(other) && shared_length(other->module) == length &&
            (is_expert || layer_role(roles, other->name)->fused_set == set))
            return other;
    }
    return NULL;
}

/* Marlin works on tiles of 64 outputs by 128 inputs, and no kernel takes fewer than 32 of either.
 */
static bool is_narrow(uint64_t outputs, uint64_t inputs)
{
    enum { FEWEST = 32, TILE_OUTPUTS = 64, TILE_INPUTS = 128 };
    return MIN(outputs, inputs) < FEWEST || (outputs < TILE_OUTPUTS && inputs >= TILE_INPUTS);
}

static void spare_if_narrow(ExportTensor *last)
{
    uint64_t outputs = 0;
    ExportTensor *member = last;
    do {
        outputs += (member->matrix ? member->matrix : member->view)->rows;
        member += member->next_fused;
    } while (member != last);
    if (!is_narrow(outputs, (last->matrix ? last->matrix : last->view)->columns))
        return;
    do {
        member->spared_reason = member->spared_reason ? member->spared_reason : "narrow";
        member += member->next_fused;
    } while (member != last);
}

void fusion_apply(Export *export, LayerRoles *roles)
{
    ExportTensor *end = export->tensors + export->tensor_count;
    for (ExportTensor *tensor = export->tensors; tensor < end; tensor++) {
        ExportTensor *last = is_quantizable(tensor) ? fused_before(export, roles, tensor) : NULL;
        if (last)
            fusion_link(last, tensor);
    }
    for (ExportTensor *tensor = export->tensors; tensor < end; tensor++)
        if (is_quantizable(tensor) && tensor->next_fused <= 0)
            spare_if_narrow(tensor);
}
