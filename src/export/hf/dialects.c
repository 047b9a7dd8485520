#include "export/hf/dialects.h"

#include "base/embedded.h"
#include "base/json.h"
#include "export/gguf/tensor_table.h"
#include "export/hf/engine_config.h"
#include "export/hf/mlx_experts.h"
#include "formats/module_names.h"
#include "model/dialects.h"
#include "model/source/wrappers.h"
#include "model/transforms.h"

#include <string.h>

static const char *renamed(Export *export, const json_t *entry, const char *name)
{
    const char *replaced = member_text(entry, "replaces");
    if (g_str_has_prefix(name, replaced))
        name += strlen(replaced);
    return export_keep(export, g_strconcat(member_text(entry, "prefix"), name, NULL));
}

/* Under transformers' names mlx-lm would transpose a Conv1D layer, packed codes and all. Under its
 * own it takes every layer, float or not, as [outputs, inputs]. */
static void use_mlx_names(Export *export, const json_t *entry)
{
    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor tensor = export->tensors[i];
        if (dialect_lists(entry, "left_out", tensor.name))
            continue;
        tensor.name = renamed(export, entry, tensor.name);
        if (tensor.module)
            tensor.module = renamed(export, entry, tensor.module);
        if (tensor.matrix)
            tensor.view = g_steal_pointer(&tensor.matrix);
        export->tensors[kept++] = tensor;
    }
    size_t lost = export->tensor_count - kept;
    export->tensor_count = kept;
    if (lost > 0)
        warnings_add(export->warnings, "masks-left-out",
                     "%s: leaving out %zu attention mask%s, which mlx-lm makes itself",
                     export->model->path, lost, text_plural(lost));
}

/* mlx-lm fails on a tensor that it does not expect. transformers passes over leftovers, adds the
 * base model's prefix, and takes a tied matrix under either name. */
static void use_usual_names(Export *export)
{
    const Model *model = export->model;
    bool is_bare = model_find(model, "embed_tokens.weight") != NULL;
    bool only_head = json_is_true(json_object_get(export->config, "tie_word_embeddings")) &&
                     model_find(model, "model.norm.weight") &&
                     !model_find(model, "model.embed_tokens.weight");
    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor tensor = export->tensors[i];
        if (name_is_training_state(tensor.name) ||
            g_str_has_suffix(tensor.name, "rotary_emb.inv_freq"))
            continue;
        bool is_head = g_str_equal(tensor.name, "lm_head.weight");
        if (is_head && only_head) {
            tensor.name = "model.embed_tokens.weight";
            tensor.module = "model.embed_tokens";
            tensor.tied = true;
        } else if (is_bare && !is_head) {
            tensor.name = export_keep(export, g_strconcat("model.", tensor.name, NULL));
            if (tensor.module)
                tensor.module = export_keep(export, g_strconcat("model.", tensor.module, NULL));
        }
        export->tensors[kept++] = tensor;
    }
    export->tensor_count = kept;
}

/* Left to itself, mlx-lm ties some architectures that transformers does not, and drops lm_head. */
static void state_untied_output(Export *export)
{
    if (model_find(export->model, "lm_head.weight") &&
        !json_object_get(export->config, "tie_word_embeddings"))
        json_object_set_new(export->config, "tie_word_embeddings", json_false());
}

/* transformers goes by the outer config, and mlx-lm by the text model's. */
static void tie_text_model_alike(Export *export)
{
    json_t *tied = json_object_get(export->config, "tie_word_embeddings");
    if (json_is_boolean(tied))
        json_object_set(json_object_get(export->config, "text_config"), "tie_word_embeddings",
                        tied);
}

bool layer_finish_mlx(Export *export, LayerRoles *roles G_GNUC_UNUSED, GError **error)
{
    const Model *model = export->model;
    g_autoptr(json_t) data = embedded_json("mlx.json");
    if (!dialect_names_model(data, "models", model)) {
        export->engines &= ~(unsigned)ENGINE_MLX_LM;
        warnings_add(export->warnings, "engine-untested",
                     "%s: mlx-lm is not known to load %s models, so try the result before relying "
                     "on it",
                     model->path, model->architecture ? model->architecture : "such");
    }
    if (export->engines & ENGINE_MLX_LM)
        use_usual_names(export);
    const json_t *entry = dialect_entry(data, "renamed", model);
    if (entry)
        use_mlx_names(export, entry);
    else
        state_untied_output(export);
    tie_text_model_alike(export);
    if (!engine_config_adapt(export, json_object_get(data, "config"), "mlx-lm"))
        export->engines &= ~(unsigned)ENGINE_MLX_LM;
    json_object_set_new(export->notes, "format", json_string("mlx"));
    if (dialect_names_model(data, "stacked_experts", model))
        return layer_experts_stack(export, dialect_stack_word(data, model), error);
    layer_experts_link(export);
    return true;
}

/* In some architectures, transformers and AutoAWQ divide an activation by scales that they load. */
static void add_activation_scales(Export *export, const json_t *entry)
{
    for (size_t i = 0, count = export->tensor_count; i < count; i++) {
        size_t columns = export->tensors[i].view->columns;
        g_autofree char *name = dialect_activation_scales(entry, export->tensors[i].name);
        if (!name || model_find(export->model, name))
            continue;
        const char *kept = export_keep(export, g_steal_pointer(&name));
        export_add_tensor(export,
                          (ExportTensor){.source_name = kept,
                                         .name = kept,
                                         .view = export_keep(export, view_new_ones(columns)),
                                         .fixed_type = type_get(TYPE_F16),
                                         .fixed_reason = "scales"});
    }
}

bool layer_finish_awq(Export *export, LayerRoles *roles G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    g_autoptr(json_t) data = embedded_json("awq.json");
    if (!dialect_names_model(data, "autoawq_models", export->model))
        export->engines &= ~(unsigned)ENGINE_AUTOAWQ;
    /* transformers merges experts into one parameter, and has no way to from AWQ's layers. */
    for (size_t i = 0; i < export->tensor_count; i++)
        if (module_is_expert(export->tensors[i].name))
            export->engines &= ~(unsigned)ENGINE_TRANSFORMERS;
    const json_t *entry = dialect_entry(data, "scaled_activations", export->model);
    if (entry) {
        add_activation_scales(export, entry);
        /* Whether vLLM takes those tensors is not known. */
        export->engines &= ~(unsigned)ENGINE_VLLM;
    }
    return true;
}
