#include "model/dialects.h"

#include "base/embedded.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "model/views/regroup.h"
#include "model/views/strided.h"
#include "model/views/transforms.h"

#include <inttypes.h>
#include <string.h>

bool dialect_names_model(const json_t *data, const char *list, const Model *model)
{
    return list_has_text(json_object_get(data, list), model->architecture);
}

const json_t *dialect_entry(const json_t *data, const char *table, const Model *model)
{
    return json_object_get(json_object_get(data, table), model->architecture);
}

const char *dialect_stack_word(const json_t *mlx, const Model *model)
{
    const json_t *own = dialect_entry(mlx, "stack_names", model);
    return own ? json_string_value(own) : ".switch_mlp.";
}

bool dialect_lists(const json_t *entry, const char *list, const char *name)
{
    const json_t *endings = json_object_get(entry, list);
    for (size_t i = 0; i < json_array_size(endings); i++)
        if (g_str_has_suffix(name, json_string_value(json_array_get(endings, i))))
            return true;
    return false;
}

char *dialect_activation_scales(const json_t *entry, const char *name)
{
    const char *ending = member_text(entry, "before");
    if (!g_str_has_suffix(name, ending))
        return NULL;
    return g_strdup_printf("%.*s%s", (int)(strlen(name) - strlen(ending)), name,
                           member_text(entry, "scales"));
}

static GHashTable *tensors_by_name(const Model *model)
{
    GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < model->tensor_count; i++)
        g_hash_table_insert(table, model->tensors[i].name, &model->tensors[i]);
    return table;
}

static void transpose_back(Model *model, Tensor *tensor)
{
    /* The cast is safe, since the model owns its layers. */
    StoredLayer *layer = (StoredLayer *)tensor->view->layer;
    model_replace_view(model, tensor, view_new_transposed(tensor->view));
    tensor->view->layer = layer;
    if (layer)
        layer->transposed = true;
}

static bool is_matrix(const View *view)
{
    return view->shape.rank == 2 && view->rows > 0 && view->type->kind == TYPE_KIND_FLOAT;
}

static void undo_mlx_names(Model *model, const json_t *entry)
{
    g_autoptr(GHashTable) tensors = tensors_by_name(model);
    if (!g_hash_table_contains(tensors, member_text(entry, "known_by")))
        return;
    const char *prefix = member_text(entry, "prefix");
    for (Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        if (!g_str_has_prefix(tensor->name, prefix))
            continue;
        const char *rest = tensor->name + strlen(prefix);
        memmove(tensor->name, rest, strlen(rest) + 1);
        if (dialect_lists(entry, "transposed", tensor->name) && is_matrix(tensor->view))
            transpose_back(model, tensor);
    }
}

/* PyTorch's depthwise kernel is [channels, 1, length], and MLX's [channels, length, 1]. */
static bool has_mlx_layout(const Model *model, const json_t *layout)
{
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Shape *shape = &model->tensors[i].view->shape;
        if (g_str_has_suffix(model->tensors[i].name, member_text(layout, "known_by")))
            return shape->rank == 3 && shape->dims[1] > 1 && shape->dims[2] == 1;
    }
    return false;
}

static void replace_prefix(Tensor *tensor, json_t *prefixes)
{
    const char *prefix;
    json_t *replacement;
    json_object_foreach (prefixes, prefix, replacement) {
        if (g_str_has_prefix(tensor->name, prefix)) {
            g_autofree char *name = tensor->name;
            tensor->name = g_strconcat(json_string_value(replacement), name + strlen(prefix), NULL);
            return;
        }
    }
}

/* mlx-lm saves some models with kernels channels-last, 1 added to norms and other prefixes; see
 * data/mlx_layouts.json. */
static void undo_mlx_layout(Model *model)
{
    g_autoptr(json_t) layouts = embedded_json("mlx_layouts.json");
    const json_t *layout = json_object_get(layouts, model->architecture);
    if (json_is_string(layout))
        layout = json_object_get(layouts, json_string_value(layout));
    if (!layout || !has_mlx_layout(model, layout))
        return;
    bool text_only = !json_object_get(model->config, "text_config");
    for (Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        const View *view = tensor->view;
        bool has_floats = view->type->kind == TYPE_KIND_FLOAT && view->rows > 0;
        if (has_floats && view->shape.rank >= 3 &&
            dialect_lists(layout, "channels_last", tensor->name))
            model_replace_view(model, tensor, view_new_channels_first(view));
        if (has_floats && dialect_lists(layout, "one_added", tensor->name)) {
            model_replace_view(model, tensor, view_new_shifted(view, -1));
            /* The 1 was added in this type, so taking it away is exact in it. */
            tensor->view->type = view->type;
            tensor->view->stored_type = view->stored_type;
        }
        replace_prefix(tensor,
                       json_object_get(layout, text_only ? "text_only_prefixes" : "prefixes"));
    }
}

/* AutoAWQ computes W (x / s) after some activations. Folding the scales gives the plain layer W /
 * s. */
static void fold_activation_scales(Model *model, const json_t *entry)
{
    g_autoptr(GHashTable) tensors = tensors_by_name(model);
    Tensor *end = model->tensors + model->tensor_count;
    for (Tensor *tensor = model->tensors; tensor < end; tensor++) {
        g_autofree char *name = dialect_activation_scales(entry, tensor->name);
        Tensor *scales = name ? g_hash_table_lookup(tensors, name) : NULL;
        if (!scales || !scales->view || !tensor->view || !is_matrix(tensor->view) ||
            scales->view->type->kind != TYPE_KIND_FLOAT ||
            !shape_equal(&scales->view->shape, &(Shape){1, {tensor->view->columns}}))
            continue;
        View *divided = view_new_divided(tensor->view, scales->view);
        divided->stored_bytes = view_stored_bytes(tensor->view) + view_stored_bytes(scales->view);
        model_replace_view(model, tensor, divided);
        model_replace_view(model, scales, NULL);
    }
    model_drop_tensors(model);
}

static bool is_stack(const Tensor *tensor, const char *stack_word)
{
    const View *view = tensor->view;
    return view->shape.rank == 3 && view->rows > 0 && view->type->kind == TYPE_KIND_FLOAT &&
           strstr(tensor->name, stack_word);
}

static void split_stack(Model *model, size_t index, const char *stack_word)
{
    g_autofree char *name = model->tensors[index].name;
    View *stack = model->tensors[index].view;
    g_ptr_array_add(model->owned, stack);
    const char *word = strstr(name, stack_word);
    for (uint64_t expert = 0; expert < stack->shape.dims[0]; expert++) {
        g_autofree char *own =
            g_strdup_printf("%.*s" DIALECT_EXPERTS "%" PRIu64 ".%s", (int)(word - name), name,
                            expert, word + strlen(stack_word));
        if (expert == 0)
            model->tensors[index] = (Tensor){g_steal_pointer(&own), view_new_expert(stack, 0)};
        else
            model_add_tensor(model, own, view_new_expert(stack, expert));
    }
}

static bool split_stacks(Model *model, const char *stack_word, GError **error)
{
    for (size_t i = 0, count = model->tensor_count; i < count; i++) {
        const Tensor *tensor = &model->tensors[i];
        if (!is_stack(tensor, stack_word))
            continue;
        if (model->tensor_count + tensor->view->shape.dims[0] > LIMIT_TENSORS)
            return status_fail(error,
                               "%s: the experts in %s take the model past the limit of %d tensors; "
                               "if the file is corrupt, download or write it again",
                               model->path, tensor->name, LIMIT_TENSORS);
        split_stack(model, i, stack_word);
    }
    return true;
}

bool dialects_undo(Model *model, GError **error)
{
    g_autoptr(json_t) awq = embedded_json("awq.json");
    g_autoptr(json_t) mlx = embedded_json("mlx.json");
    const json_t *scaled = dialect_entry(awq, "scaled_activations", model);
    const json_t *renamed = dialect_entry(mlx, "renamed", model);
    if (scaled && model->format && model->format->implies_awq)
        fold_activation_scales(model, scaled);
    if (renamed)
        undo_mlx_names(model, renamed);
    undo_mlx_layout(model);
    return !dialect_names_model(mlx, "stacked_experts", model) ||
           split_stacks(model, dialect_stack_word(mlx, model), error);
}
