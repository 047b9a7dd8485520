#include "export/hf/ties.h"

#include "base/json.h"
#include "model/tied_head.h"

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

/* transformers unties a head that differs, but vLLM and mlx-lm go by the setting and drop it. */
static void untie(json_t *config)
{
    json_object_set_new(config, "tie_word_embeddings", json_false());
    json_object_set_new(json_object_get(config, "text_config"), "tie_word_embeddings",
                        json_false());
}

static void leave_out(Export *export, ExportTensor *copy, const ExportTensor *original)
{
    warnings_add(export->warnings, "tied-copy-left-out",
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
    if (!embedding || json_is_false(setting))
        return true;
    const Tensor *stored_embedding = model_find(export->model, embedding->source_name);
    const Tensor *stored_head = model_find(export->model, output->source_name);
    bool is_copy = false;
    if (stored_embedding && stored_head &&
        !tied_head_is_copy(export->model, stored_embedding->view, stored_head->view, &is_copy,
                           error))
        return false;
    if (is_copy && setting) {
        embedding->tied = true;
        leave_out(export, output, embedding);
    }
    /* In T5 the setting also scales the decoder's output. */
    if (!is_copy && !json_is_true(json_object_get(export->config, "is_encoder_decoder")))
        untie(export->config);
    return true;
}
