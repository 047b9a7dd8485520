/* The sources whose tensors keep their names and arrangement: GGUF, and bare safetensors. */
#include "export/gguf/convert.h"

#include "base/embedded.h"
#include "base/json.h"
#include "container/gguf/write.h"
#include "export/gguf/tensor_table.h"
#include "model/transforms.h"

#include <string.h>

static bool add_unchanged(Export *export, const Tensor *tensor, GError **error)
{
    const char *path = export->model->path;
    View *view = tensor->view;
    /* Outside GGUF only FP8 is of this kind, and it stands for plain floats. */
    if (!export->model->metadata && view->type->kind == TYPE_KIND_QUANTIZED) {
        view = view_new_widened(view);
        g_ptr_array_add(export->owned, view);
    }
    if (strlen(tensor->name) > GGUF_MAX_NAME)
        return status_fail(error,
                           "%s: the name %s has %zu bytes, and GGUF allows %d; shorten it in the "
                           "source",
                           path, tensor->name, strlen(tensor->name), GGUF_MAX_NAME);
    if (view->shape.rank > GGUF_MAX_RANK)
        return status_fail(error,
                           "%s: %s has %u dimensions, and GGUF allows %d; reshape it in the source",
                           path, tensor->name, view->shape.rank, GGUF_MAX_RANK);
    if (view->type->gguf_id < 0)
        return status_fail(error,
                           "%s: %s is %s, a type that GGUF lacks; remove it from the source, or "
                           "save it as signed integers or floats",
                           path, tensor->name, view->type->name);
    export_add_tensor(
        export, (ExportTensor){.source_name = tensor->name, .name = tensor->name, .view = view});
    return true;
}

static bool add_all_unchanged(Export *export, GError **error)
{
    for (size_t i = 0; i < export->model->tensor_count; i++)
        if (!add_unchanged(export, &export->model->tensors[i], error))
            return false;
    return true;
}

static bool describes_quantization(const char *key)
{
    static const char *const keys[] = {"general.file_type", "general.alignment",
                                       "general.quantization_version", NULL};
    return g_strv_contains(keys, key) || g_str_has_prefix(key, "quantize.");
}

/* The tensors that llama-quantize spares in one architecture alone. */
static void spare_by_architecture(Export *export)
{
    g_autoptr(json_t) roles = embedded_json("roles.json");
    const json_t *patterns =
        json_object_get(json_object_get(roles, "never_quantized_in"), export->model->architecture);
    for (ExportTensor *tensor = export->tensors; tensor < export->tensors + export->tensor_count;
         tensor++) {
        if (tensor->fixed_type || !list_has_pattern_for(patterns, tensor->name))
            continue;
        tensor->fixed_type = tensor->view->type;
        tensor->fixed_reason = "small matrix";
    }
}

bool export_from_gguf(Export *export, GError **error)
{
    const Model *model = export->model;
    g_autofree char *kind = gguf_get_string(model->metadata, "general.type");
    if (g_strcmp0(kind, "imatrix") == 0)
        return status_fail(
            error, "%s: is an importance matrix, not a model; name it with --imatrix", model->path);
    for (guint i = 0; i < model->metadata->fields->len; i++) {
        const GgufField *field = model->metadata->fields->pdata[i];
        if (describes_quantization(field->key))
            gguf_remove(export->metadata, field->key);
    }
    if (!add_all_unchanged(export, error))
        return false;
    tensor_table_finish(export, NULL);
    spare_by_architecture(export);
    if (model->architecture && strcmp(model->architecture, "unknown") != 0)
        export->engines = ENGINE_LLAMA_CPP;
    return true;
}

/* Only the module's own name counts: norm1.linear.weight is a matrix inside an adaptive norm. */
static bool is_norm(const char *name)
{
    gssize suffix = g_str_has_suffix(name, ".weight") ? (gssize)strlen(".weight") : 0;
    g_autofree char *path = g_ascii_strdown(name, (gssize)strlen(name) - suffix);
    const char *dot = strrchr(path, '.');
    const char *module = dot ? dot + 1 : path;
    return strstr(module, "norm") ||
           (g_str_has_prefix(module, "ln") && !g_ascii_isalpha(module[2]));
}

static const char *bare_fixed_reason(const ExportTensor *tensor, bool weights_are_named)
{
    const char *reason = export_unquantizable_reason(tensor->name, tensor->view);
    if (reason)
        return reason;
    if (tensor->view->shape.rank > 2)
        return "not a matrix";
    if (weights_are_named && !g_str_has_suffix(tensor->name, "weight"))
        return "not a weight";
    return is_norm(tensor->name) ? "norm" : NULL;
}

bool export_from_bare_tensors(Export *export, GError **error)
{
    const Model *model = export->model;
    if (!add_all_unchanged(export, error))
        return false;

    bool weights_are_named = false;
    for (size_t i = 0; i < model->tensor_count; i++)
        weights_are_named |= g_str_has_suffix(model->tensors[i].name, "weight");
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        tensor->fixed_reason = bare_fixed_reason(tensor, weights_are_named);
        tensor->fixed_type = tensor->fixed_reason ? tensor->view->type : NULL;
    }

    g_autofree char *name = g_utf8_make_valid(model->name, -1);
    gguf_set_string(export->metadata, "general.architecture", "unknown");
    gguf_set_string(export->metadata, "general.name", name);
    warnings_add(
        export->warnings, "names-kept",
        "%s: %s, so the tensors keep their names and llama.cpp will not run the result; "
        "%s",
        model->path, model->config ? "config.json has no model_type" : "there is no config.json",
        export->is_diffusion_checkpoint
            ? "for ComfyUI, choose --format comfyui or a type such as w4a8_mixed"
            : "for a language model, give a folder with its config.json and tokenizer files");
    return true;
}
