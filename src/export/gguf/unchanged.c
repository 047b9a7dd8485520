#include "export/gguf/unchanged.h"

#include "container/gguf/write.h"
#include "model/views/transforms.h"

#include <string.h>

GgufMetadata *unchanged_metadata(const Model *model)
{
    if (!model->metadata)
        return gguf_metadata_new();
    static const char *const dropped[] = {"general.file_type", "general.alignment",
                                          "general.quantization_version", NULL};
    GgufMetadata *metadata = gguf_metadata_copy(model->metadata);
    for (guint i = 0; i < model->metadata->fields->len; i++) {
        const GgufField *field = model->metadata->fields->pdata[i];
        if (g_strv_contains(dropped, field->key) || g_str_has_prefix(field->key, "quantize."))
            gguf_remove(metadata, field->key);
    }
    return metadata;
}

bool unchanged_add_tensor(Export *export, ExportTensor tensor, size_t max_name, GError **error)
{
    const char *path = export->model->path;
    /* Outside GGUF the only quantized type here is FP8 without scales, which stands for plain
     * floats. */
    if (!export->model->metadata && tensor.view->type->kind == TYPE_KIND_QUANTIZED)
        tensor.view = export_keep(export, view_new_widened(tensor.view));
    const View *view = tensor.view;
    if (strlen(tensor.name) > max_name)
        return status_fail(error,
                           "%s: the name %s has %zu bytes, and GGUF allows %zu; shorten it in the "
                           "source",
                           path, tensor.name, strlen(tensor.name), max_name);
    if (view->shape.rank > GGUF_MAX_RANK)
        return status_fail(error,
                           "%s: %s has %u dimensions, and GGUF allows %d; reshape it in the source",
                           path, tensor.name, view->shape.rank, GGUF_MAX_RANK);
    if (view->type->gguf_id < 0)
        return status_fail(error,
                           "%s: %s is %s, a type that GGUF lacks; remove it from the source, or "
                           "save it as signed integers or floats",
                           path, tensor.name, view->type->name);
    export_add_tensor(export, tensor);
    return true;
}
