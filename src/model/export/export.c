#include "model/export/export.h"

#include "model/export/sources.h"

Export *export_new(const Model *model, const Format *format)
{
    Export *export = g_new(Export, 1);
    *export = (Export){.model = model,
                       .format = format,
                       .warnings = warnings_new(),
                       .owned = g_ptr_array_new_with_free_func(g_free)};
    return export;
}

Export *export_gguf(const Model *model, GError **error)
{
    g_autoptr(Export) export = export_new(model, format_get(FORMAT_GGUF));
    export->metadata = model->metadata ? gguf_metadata_copy(model->metadata) : gguf_metadata_new();
    bool done = model->metadata ? export_from_gguf(export, error)
                : json_object_get(model->config, "model_type")
                    ? export_from_folder(export, error)
                    : export_from_bare_tensors(export, error);
    return done ? g_steal_pointer(&export) : NULL;
}

void export_free(Export *export)
{
    if (!export)
        return;
    g_free(export->tensors);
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
