#include "export/export.h"

#include "container/tensor_name.h"
#include "export/comfyui/export_comfyui.h"

static char *list_quantized_types(const Model *model)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Type *type = model->tensors[i].view->stored_type;
        if (type_is_quantized(type) && !g_ptr_array_find(names, type->name, NULL))
            g_ptr_array_add(names, (void *)type->name);
    }
    if (names->len == 0)
        return NULL;
    g_ptr_array_add(names, NULL);
    return g_strjoinv(", ", (char **)names->pdata);
}

Export *export_new(const Model *model, const Format *format)
{
    Export *export = g_new(Export, 1);
    *export = (Export){.model = model,
                       .format = format,
                       .quantized_types = list_quantized_types(model),
                       .is_diffusion_checkpoint = model_is_diffusion_checkpoint(model),
                       .warnings = warnings_new(),
                       .owned = g_ptr_array_new_with_free_func(g_free)};
    return export;
}

Export *export_for_format(const Model *model, const Format *format, const char *family,
                          GError **error)
{
    if (format->container->describes_model && comfyui_gguf_knows(model))
        return export_comfyui_gguf(model, family, error);
    if (format->container->describes_model)
        return export_gguf(model, error);
    if (format->has_families)
        return export_comfyui(model, family, error);
    return export_hf(model, format, error);
}

void export_add_tensor(Export *export, ExportTensor tensor)
{
    size_t count = export->tensor_count++;
    bool full = (count & (count - 1)) == 0; /* the capacity is a power of two */
    if (full)
        export->tensors = g_renew(ExportTensor, export->tensors, MAX(2 * count, 1));
    export->tensors[count] = tensor;
}

void *export_keep(Export *export, void *allocation)
{
    g_ptr_array_add(export->owned, allocation);
    return allocation;
}

unsigned export_true_rank(const Shape *shape)
{
    unsigned ones = 0;
    while (ones < shape->rank && shape->dims[ones] == 1)
        ones++;
    return shape->rank - ones;
}

const char *export_unquantizable_reason(const char *name, const View *view)
{
    if (view->type->kind == TYPE_KIND_OTHER)
        return "integers";
    if (shape_elements(&view->shape) == 0)
        return "empty";
    if (strstr(name_last_word(name), "mask") && !name_is_parameter(name, view->shape.rank))
        return "mask";
    if (export_true_rank(&view->shape) >= 2)
        return NULL;
    if (g_str_has_suffix(name, "bias"))
        return "bias";
    if (strstr(name, "norm"))
        return "norm";
    return export_true_rank(&view->shape) == 0 ? "scalar" : "vector";
}

GHashTable *export_by_source(const Export *export)
{
    GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
    for (ExportTensor *tensor = export->tensors; tensor < export->tensors + export->tensor_count;
         tensor++) {
        g_hash_table_insert(table, (char *)tensor->source_name, tensor);
        for (size_t i = 0; tensor->expert_names && i < tensor->view->shape.dims[0]; i++)
            g_hash_table_insert(table, (char *)tensor->expert_names[i], tensor);
    }
    return table;
}

ExportTensor *export_find_expert(GHashTable *by_source, const ExportTensor *stack, size_t expert)
{
    ExportTensor *whole = g_hash_table_lookup(by_source, stack->source_name);
    return whole || !stack->expert_names
               ? whole
               : g_hash_table_lookup(by_source, stack->expert_names[expert]);
}

/* The weights of a rotated GGUF mean something only under the same transform of the activations. */
bool export_check_unrotated(const Model *model, GError **error)
{
    for (guint i = 0; model->metadata && i < model->metadata->fields->len; i++) {
        const GgufField *field = model->metadata->fields->pdata[i];
        if (g_str_has_prefix(field->key, "prism.hadamard."))
            return status_fail(error,
                               "%s: its weights are rotated by a Hadamard transform "
                               "(prism.hadamard.*), which quantplan cannot read; start from the "
                               "unrotated model",
                               model->path);
    }
    return true;
}

bool export_check_decodable(const Model *model, GError **error)
{
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Type *type = model->tensors[i].view->type;
        if (!type->in_safetensors && !type_can_decode(type))
            return status_fail(error,
                               "%s: tensor %s is %s, which cannot be decoded; start from the model "
                               "in F32, F16 or BF16",
                               model->path, model->tensors[i].name, type->name);
    }
    return export_check_unrotated(model, error);
}

void export_free(Export *export)
{
    if (!export)
        return;
    g_free(export->tensors);
    g_free(export->quantized_types);
    gguf_metadata_free(export->metadata);
    g_free(export->pre_tokenizer_problem);
    json_decref(export->config);
    json_decref(export->notes);
    g_clear_pointer(&export->float_modules, g_ptr_array_unref);
    g_free(export->mix_order);
    g_strfreev(export->priority_names);
    g_free(export->family);
    g_free(export->family_evidence);
    g_ptr_array_unref(export->warnings);
    g_ptr_array_unref(export->owned);
    g_free(export);
}
