#include "model/export/export.h"

#include "model/export/sources.h"

Export *export_gguf(const Model *model, GError **error)
{
    g_autoptr(Export) export = g_new0(Export, 1);
    export->model = model;
    export->metadata = model->metadata ? gguf_metadata_copy(model->metadata) : gguf_metadata_new();
    export->warnings = warnings_new();
    export->owned = g_ptr_array_new_with_free_func(g_free);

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
    g_ptr_array_unref(export->warnings);
    g_ptr_array_unref(export->owned);
    g_free(export);
}
