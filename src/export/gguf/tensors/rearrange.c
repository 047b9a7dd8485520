#include "export/gguf/tensors/rearrange.h"

#include "base/json.h"
#include "export/gguf/tensors/source_tensors.h"
#include "model/views/concatenate.h"
#include "model/views/regroup.h"
#include "model/views/strided.h"
#include "model/views/transforms.h"

#include <math.h>
#include <string.h>

/* Keeps the error that the rule's sizes do not suit the tensor, unless there is one already. */
static void refuse_sizes(JsonSettings *config, const ExportTensor *tensor)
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

/* Makes the tensor what PyTorch writes as
 *
 *     tensor.reshape(axes).permute(order)
 *
 * `order` may leave out an axis, of which only the index `at` is kept, counted from 1. */
static void apply_permute(Export *export, JsonSettings *config, ExportTensor *tensor,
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

static void apply_reshape(Export *export, JsonSettings *config, ExportTensor *tensor,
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

/* Adds the matrices that llama.cpp has in place of a fused one. */
static void add_split(Export *export, JsonSettings *config, const ExportTensor *fused,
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

/* Whether a view has the shape that a transform needs. A user's description may give it another. */
static bool suits_transform(JsonSettings *config, const View *view, const char *transform)
{
    if (g_str_equal(transform, "interleave_heads"))
        return view->shape.rank <= 2 && view->rows % settings_count(config, "head_dim") == 0;
    if (g_str_equal(transform, "qkv_by_head"))
        return view->shape.rank <= 2 &&
               view->rows % (UINT64_C(3) * settings_count(config, "num_attention_heads")) == 0;
    if (g_str_equal(transform, "transpose"))
        return view->shape.rank == 2 || view->shape.rank == 3;
    return true;
}

static const View *transformed(Export *export, JsonSettings *config, const ExportTensor *tensor,
                               const char *transform, GError **error)
{
    const View *view = tensor->view;
    if (!transform)
        return view;
    if (!suits_transform(config, view, transform)) {
        refuse_sizes(config, tensor);
        return view;
    }
    if (strcmp(transform, "add_one") == 0)
        return export_keep(export, view_new_shifted(view, 1));
    if (strcmp(transform, "negative_exponential") == 0)
        return export_keep(export, view_new_negative_exponential(view));
    if (strcmp(transform, "softplus") == 0)
        return export_keep(export, view_new_softplus(view));
    if (strcmp(transform, "matrix_of_rows") == 0)
        return export_keep(export, view_new_matrix_of_rows(view));
    if (strcmp(transform, "interleave_heads") == 0)
        return export_keep(export, view_new_interleaved(view, settings_count(config, "head_dim")));
    if (strcmp(transform, "qkv_by_head") == 0) {
        size_t heads = settings_count(config, "num_attention_heads");
        HeadTiling tiling = {3 * heads, heads, view->rows / (3 * heads), false};
        return export_keep(export, view_new_tiled(view, tiling));
    }

    if (strcmp(transform, "over_root_of_width") == 0) {
        float factor = 1 / sqrtf((float)shape_elements(&view->shape));
        const View *factors = export_keep(export, view_new_vector(&factor, 1));
        return export_keep(export, view_new_scaled_runs(view, factors));
    }

    g_assert(strcmp(transform, "transpose") == 0);
    if (view->rows <= VIEW_MAX_COLUMNS)
        return export_keep(export, view_new_transposed(view));
    status_fail(error, "%s: %s would have rows longer than the limit of %d; check the file",
                export->model->path, tensor->source_name, VIEW_MAX_COLUMNS);
    return NULL;
}

/* RoBERTa counts positions from the row after its padding token's, and llama.cpp from the first. */
static const View *without_skipped_rows(Export *export, JsonSettings *config, const View *view,
                                        const json_t *rule)
{
    const char *formula = member_text(rule, "skipped_rows");
    if (!formula)
        return view;
    uint64_t first = MIN(settings_count(config, formula), view->rows - 1);
    return export_keep(export, view_new_row_range(view, first, view->rows - first));
}

static const View *tiled(Export *export, const Architecture *architecture,
                         const ExportTensor *tensor, const json_t *rule)
{
    const View *view = tensor->view;
    JsonSettings *config = architecture->config;
    const json_t *sizes = architecture_part(architecture, "tiling");
    const char *of_columns = member_text(rule, "tiled_columns");
    const char *width = of_columns ? of_columns : member_text(rule, "tiled_rows");
    if (!width || !sizes || export->heads_grouped)
        return view;
    HeadTiling tiling = {settings_count(config, member_text(sizes, "heads")),
                         settings_count(config, member_text(sizes, "keys")),
                         settings_count(config, width), of_columns != NULL};
    uint64_t length = tiling.columns ? view->columns : view->rows;
    if (tiling.heads % tiling.key_heads != 0 || tiling.heads > length / tiling.head_dim) {
        refuse_sizes(config, tensor);
        return view;
    }
    return tiling.heads == tiling.key_heads ? view
                                            : export_keep(export, view_new_tiled(view, tiling));
}

/* llama.cpp keeps each part of a head's rows as a stack, with a matrix for each head. */
static void add_split_by_head(Export *export, JsonSettings *config, const ExportTensor *whole,
                              const json_t *parts, uint32_t block)
{
    uint32_t heads = settings_count(config, "num_attention_heads"), first_row = 0;
    size_t index;
    const json_t *part;
    json_array_foreach (parts, index, part) {
        uint32_t rows = settings_count(config, member_text(part, "rows"));
        if (whole->view->rows % heads != 0 || rows > VIEW_MAX_COLUMNS ||
            rows > whole->view->rows / heads - first_row) {
            refuse_sizes(config, whole);
            return;
        }
        const View *stack =
            export_keep(export, view_new_row_groups(whole->view, heads, first_row, rows));
        first_row += rows;
        if (json_is_true(json_object_get(part, "transposed"))) {
            g_autofree const View **matrices = g_new(const View *, heads);
            for (uint32_t head = 0; head < heads; head++) {
                const View *matrix = export_keep(export, view_new_expert(stack, head));
                matrices[head] = export_keep(export, view_new_transposed(matrix));
            }
            stack = export_keep(export, view_new_stack(matrices, heads));
        }
        char *source_name = g_strconcat(whole->source_name, member_text(part, "suffix"), NULL);
        char *name = name_in_block(member_text(part, "name"), block);
        export_add_tensor(export, (ExportTensor){.source_name = export_keep(export, source_name),
                                                 .name = export_keep(export, name),
                                                 .view = stack});
    }
    if (first_row != whole->view->rows / heads)
        refuse_sizes(config, whole);
}

bool rearrange_and_add(Export *export, const Architecture *architecture, const json_t *rule,
                       uint32_t block, ExportTensor tensor, GError **error)
{
    JsonSettings *config = architecture->config;
    tensor.view = without_skipped_rows(export, config, tensor.view, rule);
    if (settings_hold(config, member_text(rule, "transform_when")))
        tensor.view = transformed(export, config, &tensor, member_text(rule, "transform"), error);
    if (!tensor.view)
        return false;
    tensor.view = tiled(export, architecture, &tensor, rule);
    apply_permute(export, config, &tensor, json_object_get(rule, "permute"));
    apply_reshape(export, config, &tensor, json_object_get(rule, "reshape"));
    const json_t *parts = json_object_get(rule, "split_by_head");
    const json_t *split = json_object_get(rule, "split");
    if (parts && !export->only_to_run)
        add_split_by_head(export, config, &tensor, parts, block);
    else if (split && !export->only_to_run)
        add_split(export, config, &tensor, split, block);
    else
        export_add_tensor(export, tensor);
    return true;
}
