#include "export/gguf/rearrange.h"

#include "base/json.h"
#include "export/gguf/source_tensors.h"
#include "model/regroup.h"

static void refuse_sizes(JsonSettings *config, const ExportTensor *tensor)
{
    if (!config->problem)
        status_fail(&config->problem, "%s: its sizes do not divide %s, which is %s; correct them",
                    config->path, tensor->source_name, shape_text(&tensor->view->shape).text);
}

void rearrange_reshape(Export *export, JsonSettings *config, ExportTensor *tensor,
                       const json_t *formulas)
{
    if (!formulas)
        return;
    Shape shape = {2, {0}};
    for (unsigned i = 0; i < shape.rank; i++)
        shape.dims[i] = settings_count(config, json_string_value(json_array_get(formulas, i)));
    if (shape_elements(&shape) != shape_elements(&tensor->view->shape) ||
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
