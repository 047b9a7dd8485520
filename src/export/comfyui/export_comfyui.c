/* The export for ComfyUI: the source's own tensors, and which of them may be quantized. */
#include "export/comfyui/export_comfyui.h"

#include "formats/comfyui.h"

#include <string.h>

static bool contains_any(const char *name, char *const *patterns)
{
    for (; *patterns; patterns++)
        if (strstr(name, *patterns))
            return true;
    return false;
}

/* The float type for a source's quantized layers that must be dequantized: the model's own half
 * type. BF16 holds any value, but F16 is finer. */
static const Type *half_type(const Model *model)
{
    uint64_t weights[TYPE_ENCODED_COUNT] = {0};
    for (size_t i = 0; i < model->tensor_count; i++) {
        const View *view = model->tensors[i].view;
        if (type_can_encode(view->stored_type))
            weights[type_index(view->stored_type)] += shape_elements(&view->shape);
    }
    return type_get(weights[TYPE_F16] > weights[TYPE_BF16] ? TYPE_F16 : TYPE_BF16);
}

static const char *unquantizable_reason(const Tensor *tensor)
{
    const View *view = tensor->view;
    const char *reason = export_unquantizable_reason(tensor->name, view);
    if (reason)
        return reason;
    if (view->shape.rank > 2)
        return g_str_has_suffix(tensor->name, "weight") ? "convolution" : "not a matrix";
    if (!checkpoint_is_matrix(tensor))
        return "not a layer";
    return view->stored_type == type_get(TYPE_F64) ? "double precision" : NULL;
}

ExportTensor comfyui_classify(const Tensor *source, const ComfyTensor *info,
                              const ComfyFamily *family)
{
    ExportTensor tensor = {.source_name = source->name, .name = source->name, .view = source->view};
    tensor.fixed_reason = info->companion ? info->companion : unquantizable_reason(source);
    if (tensor.fixed_reason)
        return tensor;
    bool spared = contains_any(info->module, family->keep_float);
    tensor.fixed_reason = info->kind;
    tensor.spared_reason = spared && !info->kind ? "family" : NULL;
    tensor.keeps_shape = info->shape_is_read;
    tensor.priority = contains_any(info->bare, family->priority);
    return tensor;
}

/* Whether the Quantization Toolkit's mixed ratio counts a matrix whose type cannot be raised. */
static bool holds_place(const Tensor *source, const ComfyTensor *info, const ComfyFamily *family)
{
    return !info->companion && !unquantizable_reason(source) &&
           !contains_any(info->module, family->keep_float) && (info->kind || info->shape_is_read) &&
           source->view->columns % HADAMARD_SIZE == 0;
}

static int compare_keys(const void *a, const void *b, void *tensors)
{
    const ExportTensor *table = tensors;
    return strcmp(table[*(const uint32_t *)a].name, table[*(const uint32_t *)b].name);
}

static void add_tensors(Export *export, const ComfyCheckpoint *checkpoint,
                        const ComfyFamily *family)
{
    const Model *model = export->model;
    const Type *decoded = half_type(model);
    /* A view that a LoRA has changed no longer points to its layer. */
    g_autoptr(GHashTable) layers = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < model->layers->len; i++) {
        StoredLayer *layer = model->layers->pdata[i];
        if (layer->format == &format_comfyui)
            g_hash_table_insert(layers, layer->name, layer);
    }
    for (size_t i = 0; i < model->tensor_count; i++) {
        ExportTensor tensor = comfyui_classify(&model->tensors[i], &checkpoint->tensors[i], family);
        tensor.holds_place = holds_place(&model->tensors[i], &checkpoint->tensors[i], family);
        const Type *stored = tensor.view->stored_type;
        /* FP8 without scales can be copied, but not encoded once a LoRA has changed it. */
        bool stays = stored->in_safetensors && (tensor.view->input || type_can_encode(stored));
        if (tensor.fixed_reason)
            tensor.fixed_type = stays ? stored : decoded;
        if (!tensor.fixed_reason || tensor.holds_place)
            tensor.module = export_keep(export, g_strdup(checkpoint->tensors[i].bare));
        const StoredLayer *layer = g_hash_table_lookup(layers, tensor.source_name);
        tensor.full_precision = layer && layer->scheme.full_precision;
        tensor.input_scale = layer ? layer->shared.input_scale : 0;
        export_add_tensor(export, tensor);
    }
}

static void warn(Export *export, const ComfyCheckpoint *checkpoint)
{
    const char *path = export->model->path;
    if (checkpoint->loaded_as_floats)
        warnings_add(export->warnings, "comfyui-stays-float",
                     "%s: is a %s, whose codes ComfyUI would take for weights, so every layer "
                     "stays float; %s",
                     path, checkpoint->loaded_as_floats,
                     checkpoint->advice ? checkpoint->advice : "the original serves as well");
    if (export->model->metadata)
        warnings_add(export->warnings, "comfyui-gguf-names",
                     "%s: its tensors keep GGUF's names and shapes, which ComfyUI may not know; "
                     "start from the safetensors checkpoint if you can",
                     path);
}

Export *export_comfyui(const Model *model, const char *family, GError **error)
{
    g_autoptr(Export) export = export_new(model, &format_comfyui);
    g_autoptr(ComfyCheckpoint) checkpoint = checkpoint_new(model);
    g_autoptr(ComfyFamily) chosen = family_choose(checkpoint, family, export->warnings, error);
    if (!chosen || !export_check_decodable(model, error))
        return NULL;
    add_tensors(export, checkpoint, chosen);
    warn(export, checkpoint);
    export->engines = ENGINE_COMFYUI | ENGINE_QUANTPLAN;
    /* The mixed ratio lists the tensors by the bytes of their names. */
    export->mix_order = g_new(uint32_t, export->tensor_count);
    for (uint32_t i = 0; i < export->tensor_count; i++)
        export->mix_order[i] = i;
    g_qsort_with_data(export->mix_order, (int)export->tensor_count, sizeof(uint32_t), compare_keys,
                      export->tensors);
    export->priority_names = g_steal_pointer(&chosen->priority);
    export->family = g_steal_pointer(&chosen->name);
    export->family_evidence = g_steal_pointer(&chosen->evidence);
    export->notes = json_deep_copy(model->notes);
    json_object_del(export->notes, COMFY_METADATA);
    return g_steal_pointer(&export);
}
