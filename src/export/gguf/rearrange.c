#include "export/gguf/rearrange.h"

#include "base/json.h"
#include "export/gguf/source_tensors.h"
#include "model/views/regroup.h"
#include "model/views/strided.h"

void refuse_sizes(JsonSettings *config, const ExportTensor *tensor)
{
    if (!config->problem)
        status_fail(&config->problem, "%s: its sizes do not divide %s, which is %s; correct them",
                    config->path, tensor->source_name, shape_text(&tensor->view->shape).text);
}

Shape shape_of_formulas(JsonSettings *config, const json_t *formulas)
{
    Shape shape = {.rank = (unsigned)MIN(json_array_size(formulas), SHAPE_MAX_RANK)};
    for (unsigned i = 0; i < shape.rank; i++)
        shape.dims[i] = settings_count(config, json_string_value(json_array_get(formulas, i)));
    return shape;
}

static bool has_elements(const Shape *shape, uint64_t elements)
{
    return shape_is_sane(shape) && shape_elements(shape) == elements;
}

/* False unless `order` names distinct axes, and `index` lies within any that it leaves out. */
static bool find_strides(Strides *strides, const Shape *axes, const json_t *order, uint64_t index)
{
    uint64_t steps[SHAPE_MAX_RANK], step = 1;
    for (unsigned axis = axes->rank; axis-- > 0; step *= axes->dims[axis])
        steps[axis] = step;

    bool kept[SHAPE_MAX_RANK] = {0};
    for (size_t i = 0; i < json_array_size(order); i++) {
        uint64_t axis = (uint64_t)json_integer_value(json_array_get(order, i));
        if (axis >= axes->rank || kept[axis])
            return false;
        kept[axis] = true;
        strides->steps[strides->shape.rank] = steps[axis];
        strides->shape.dims[strides->shape.rank++] = axes->dims[axis];
    }
    for (unsigned axis = 0; axis < axes->rank; axis++) {
        if (!kept[axis] && index >= axes->dims[axis])
            return false;
        strides->offset += kept[axis] ? 0 : index * steps[axis];
    }
    return true;
}

void rearrange_permute(Export *export, JsonSettings *config, ExportTensor *tensor,
                       const json_t *permute)
{
    if (!permute)
        return;
    const json_t *formulas = json_object_get(permute, "axes");
    const char *at = member_text(permute, "at");
    Shape axes = formulas ? shape_of_formulas(config, formulas) : tensor->view->shape;
    uint64_t index = at ? settings_count(config, at) - 1 : 0;
    Strides strides = {0};
    if (!has_elements(&axes, shape_elements(&tensor->view->shape)) ||
        !find_strides(&strides, &axes, json_object_get(permute, "order"), index) ||
        shape_columns(&strides.shape) > VIEW_MAX_COLUMNS)
        refuse_sizes(config, tensor);
    else
        tensor->view = export_keep(export, view_new_strided(tensor->view, &strides));
}

void rearrange_reshape(Export *export, JsonSettings *config, ExportTensor *tensor,
                       const json_t *formulas)
{
    if (!formulas)
        return;
    Shape shape = shape_of_formulas(config, formulas);
    if (!has_elements(&shape, shape_elements(&tensor->view->shape)) ||
        shape_columns(&shape) > VIEW_MAX_COLUMNS)
        refuse_sizes(config, tensor);
    else
        tensor->view = export_keep(export, view_new_reshaped(tensor->view, &shape));
}

void rearrange_split(Export *export, JsonSettings *config, const ExportTensor *fused,
                     const json_t *split, uint32_t block)
{
    const char *groups_formula = member_text(split, "groups");
    uint64_t groups = groups_formula ? settings_count(config, groups_formula) : 1, taken = 0;
    size_t index;
    const json_t *part;
    json_array_foreach (json_object_get(split, "parts"), index, part) {
        const json_t *formulas = json_object_get(part, "rows");
        size_t count = json_array_size(formulas);
        g_autofree uint64_t *heights = g_new(uint64_t, count);
        uint64_t first = taken;
        for (size_t i = 0; i < count; i++) {
            heights[i] = settings_count(config, json_string_value(json_array_get(formulas, i)));
            taken += heights[i];
        }
        if (count == 0 || taken > fused->view->rows / groups) {
            refuse_sizes(config, fused);
            return;
        }
        View *view = view_new_gathered_runs(fused->view, groups, first, heights, count);
        char *source_name = g_strconcat(fused->source_name, member_text(part, "suffix"), NULL);
        char *name = name_in_block(member_text(part, "name"), block);
        export_add_tensor(export, (ExportTensor){.source_name = export_keep(export, source_name),
                                                 .name = export_keep(export, name),
                                                 .view = export_keep(export, view)});
    }
    if (taken * groups != fused->view->rows)
        refuse_sizes(config, fused);
}
