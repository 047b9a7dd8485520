#include "model/dialects.h"

#include "base/embedded.h"
#include "format/json_scan.h"
#include "model/transforms.h"

#include <string.h>

static const char *text_of(const json_t *entry, const char *key)
{
    return json_string_value(json_object_get(entry, key));
}

const json_t *dialect_entry(const json_t *knowledge, const char *table, const Model *model)
{
    return json_object_get(json_object_get(knowledge, table), model->architecture);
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
    const char *ending = text_of(entry, "before");
    if (!g_str_has_suffix(name, ending))
        return NULL;
    return g_strdup_printf("%.*s%s", (int)(strlen(name) - strlen(ending)), name,
                           text_of(entry, "scales"));
}

static GHashTable *tensors_by_name(const Model *model)
{
    GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < model->tensor_count; i++)
        g_hash_table_insert(table, model->tensors[i].name, &model->tensors[i]);
    return table;
}

static void replace_view(Model *model, Tensor *tensor, View *view)
{
    g_ptr_array_add(model->owned, tensor->view);
    tensor->view = view;
}

static void transpose_back(Model *model, Tensor *tensor)
{
    /* The model owns its layers. */
    StoredLayer *layer = (StoredLayer *)tensor->view->layer;
    replace_view(model, tensor, view_new_transposed(tensor->view));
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
    if (!g_hash_table_contains(tensors, text_of(entry, "known_by")))
        return;
    const char *prefix = text_of(entry, "prefix");
    for (Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        if (!g_str_has_prefix(tensor->name, prefix))
            continue;
        const char *rest = tensor->name + strlen(prefix);
        memmove(tensor->name, rest, strlen(rest) + 1);
        if (dialect_lists(entry, "transposed", tensor->name) && is_matrix(tensor->view))
            transpose_back(model, tensor);
    }
}

/* AWQ's readers divide the activation by its scales, so the next layer's columns are divided. */
static void fold_activation_scales(Model *model, const json_t *entry)
{
    g_autoptr(GHashTable) tensors = tensors_by_name(model);
    Tensor *end = model->tensors + model->tensor_count, *kept = model->tensors;
    for (Tensor *tensor = model->tensors; tensor < end; tensor++) {
        g_autofree char *name = dialect_activation_scales(entry, tensor->name);
        Tensor *scales = name ? g_hash_table_lookup(tensors, name) : NULL;
        if (!scales || !scales->view || !tensor->view || !is_matrix(tensor->view) ||
            scales->view->type->kind != TYPE_KIND_FLOAT ||
            !shape_equal(&scales->view->shape, &(Shape){1, {tensor->view->columns}}))
            continue;
        View *divided = view_new_divided(tensor->view, scales->view);
        /* The rest of what the source spends on the two is counted with the new view. */
        model->weight_bytes += view_stored_bytes(tensor->view) + view_stored_bytes(scales->view) -
                               view_stored_bytes(divided);
        replace_view(model, tensor, divided);
        replace_view(model, scales, NULL);
    }
    for (Tensor *tensor = model->tensors; tensor < end; tensor++) {
        if (tensor->view)
            *kept++ = *tensor;
        else
            g_free(tensor->name);
    }
    model->tensor_count = (size_t)(kept - model->tensors);
}

void dialects_undo(Model *model)
{
    bool awq = format_is(model->format, FORMAT_AWQ);
    g_autoptr(json_t) knowledge = embedded_json(awq ? "awq.json" : "mlx.json");
    const json_t *entry = dialect_entry(knowledge, awq ? "scaled_activations" : "renamed", model);
    if (entry)
        (awq ? fold_activation_scales : undo_mlx_names)(model, entry);
}
