#include "model/layers/layer_ties.h"

#include "format/json_members.h"

#include <string.h>

/* The largest matrix of that kind in the main model, or NULL. */
static ExportTensor *largest_of(const Export *export, LayerRoles *roles, LayerKind kind)
{
    ExportTensor *largest = NULL;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        if (!tensor->module || (largest && tensor->view->rows <= largest->view->rows))
            continue;
        const LayerRole *role = layer_role(roles, tensor->name);
        if (role->kind == kind && !role->section)
            largest = tensor;
    }
    return largest;
}

ExportTensor *layer_ties_embedding(const Export *export, LayerRoles *roles)
{
    return largest_of(export, roles, LAYER_EMBEDDING);
}

/* True, false, or NULL where config.json leaves it to the architecture. */
static const json_t *tie_setting(const json_t *config)
{
    const json_t *setting = json_object_get(config, "tie_word_embeddings");
    if (!json_is_boolean(setting))
        setting = json_object_get(json_object_get(config, "text_config"), "tie_word_embeddings");
    return json_is_boolean(setting) ? setting : NULL;
}

/* Judges by the first, the middle and the last row, since planning must not read whole tensors. */
static bool look_alike(const View *a, const View *b, bool *alike, GError **error)
{
    *alike = shape_equal(&a->shape, &b->shape);
    g_autofree float *left = g_new(float, a->columns);
    g_autofree float *right = g_new(float, a->columns);
    for (uint64_t half = 0; *alike && half <= 2; half++) {
        uint64_t row = (a->rows - 1) * half / 2;
        if (!view_read(a, row, 1, left, error) || !view_read(b, row, 1, right, error))
            return false;
        *alike = memcmp(left, right, a->columns * sizeof *left) == 0;
    }
    return true;
}

static void leave_out(Export *export, ExportTensor *copy, const ExportTensor *original)
{
    warnings_add(export->warnings,
                 "%s: %s is left out, since tie_word_embeddings makes it a copy of %s",
                 export->model->path, copy->name, original->name);
    g_ptr_array_add(export->float_modules, (char *)copy->module);
    size_t after = (size_t)(export->tensors + --export->tensor_count - copy);
    memmove(copy, copy + 1, after * sizeof *copy);
}

bool layer_ties_resolve(Export *export, LayerRoles *roles, GError **error)
{
    const json_t *setting = tie_setting(export->config);
    ExportTensor *embedding = layer_ties_embedding(export, roles);
    ExportTensor *output = largest_of(export, roles, LAYER_OUTPUT);
    if (!output) {
        if (!model_find(export->model, "lm_head.dense.weight"))
            g_ptr_array_add(export->float_modules, "lm_head");
        if (embedding)
            embedding->tied = !json_is_false(setting);
        return true;
    }
    bool alike = false;
    if (embedding && json_is_true(setting) &&
        !look_alike(embedding->view, output->view, &alike, error))
        return false;
    if (alike) {
        embedding->tied = true;
        leave_out(export, output, embedding);
    }
    return true;
}
