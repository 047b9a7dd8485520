#include "model/export/export.h"

#include "model/export/sources.h"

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
                       .is_diffusion_checkpoint = export_is_diffusion_checkpoint(model),
                       .warnings = warnings_new(),
                       .owned = g_ptr_array_new_with_free_func(g_free)};
    return export;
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
    return true;
}

static Export *convert(const Model *model, bool heads_grouped, GError **error)
{
    g_autoptr(Export) export = export_new(model, format_get(FORMAT_GGUF));
    export->heads_grouped = heads_grouped;
    export->metadata = model->metadata ? gguf_metadata_copy(model->metadata) : gguf_metadata_new();
    bool done = model->metadata ? export_from_gguf(export, error)
                : json_object_get(model->config, "model_type")
                    ? export_from_folder(export, error)
                    : export_from_bare_tensors(export, error);
    return done ? g_steal_pointer(&export) : NULL;
}

Export *export_gguf(const Model *model, GError **error)
{
    return convert(model, false, error);
}

Export *export_gguf_to_run(const Model *model, GError **error)
{
    return convert(model, !model->metadata, error);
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
