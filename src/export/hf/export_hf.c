/* The export for the formats that keep a source's own tensors: which of them a format's readers
 * would decode, and which had better stay float. */
#include "base/input_limits.h"
#include "export/gguf/tensor_table.h"
#include "export/hf/engines.h"
#include "export/hf/fusion.h"
#include "export/hf/layer_target.h"
#include "export/hf/order.h"
#include "export/hf/ties.h"
#include "formats/comfyui.h"
#include "formats/module_names.h"
#include "model/transforms.h"
#include "model/unfused.h"

#include <string.h>

#define WEIGHT ".weight"

/* No format adds more to a layer's name, and the names of its parts must be readable again. */
enum { LONGEST_TAIL = 64 };

typedef struct {
    Export *export;
    const LayerTarget *target;
    LayerRoles *roles;
} HfExporter;

static void fix(ExportTensor *tensor, const char *reason)
{
    const Type *stored = tensor->view->stored_type;
    tensor->fixed_type = type_is_quantized(stored) ? type_get(TYPE_F32) : stored;
    tensor->fixed_reason = reason;
}

static const char *why_no_matrix(const char *name, const View *view)
{
    const char *reason = export_unquantizable_reason(name, view);
    if (reason && !(view->shape.rank == 2 && strcmp(reason, "vector") == 0))
        return reason;
    if (view->shape.rank == 2)
        return strlen(name) > LIMIT_NAME_BYTES - LONGEST_TAIL ? "long name" : NULL;
    if (strstr(name, "expert") || strstr(name, "exps") || strstr(name, "moe"))
        return LAYER_STACKED;
    return g_str_has_suffix(name, WEIGHT) ? "convolution" : "not a matrix";
}

static void judge(const HfExporter *exporter, ExportTensor *tensor)
{
    const LayerTarget *target = exporter->target;
    const char *reason = why_no_matrix(tensor->name, tensor->view);
    if (reason) {
        fix(tensor, reason);
        return;
    }
    if (!g_str_has_suffix(tensor->name, WEIGHT)) {
        if (!target->any_matrix)
            fix(tensor, "not a layer");
        return;
    }
    const LayerRole *role = layer_role(exporter->roles, tensor->name);
    size_t length = strlen(tensor->name) - strlen(WEIGHT);
    tensor->module = export_keep(exporter->export, g_strndup(tensor->name, length));
    if (!layer_target_decodes(target, role->kind)) {
        fix(tensor, role->reason);
        return;
    }
    if (target->refuses_experts && module_is_expert(tensor->module)) {
        fix(tensor, "experts");
        return;
    }
    if (role->kind != LAYER_LINEAR && role->kind != LAYER_TRANSPOSED)
        tensor->spared_reason = role->reason;
    if (role->kind != LAYER_TRANSPOSED)
        return;
    if (target->any_matrix)
        tensor->transposed_groups = true;
    else if (tensor->view->rows > VIEW_MAX_COLUMNS)
        fix(tensor, "too tall");
    else
        tensor->matrix = export_keep(exporter->export, view_new_transposed(tensor->view));
}

static void add_tensors(const HfExporter *exporter)
{
    Export *export = exporter->export;
    const Model *model = export->model;
    g_autoptr(GArray) sources =
        unfused_tensors(model, unfused_suits(model, export->format), export->owned);
    for (guint i = 0; i < sources->len; i++) {
        const UnfusedTensor *source = &g_array_index(sources, UnfusedTensor, i);
        ExportTensor tensor = {
            .source_name = source->stored_name, .name = source->name, .view = source->view};
        judge(exporter, &tensor);
        export_add_tensor(export, tensor);
    }
    if (unfused_loses_transformers(model))
        export->engines &= ~(unsigned)(ENGINE_TRANSFORMERS | ENGINE_VLLM);
}

/* A vision or audio model by itself has no embedding of tokens, and is quantized. */
static void spare_sections(Export *export, LayerRoles *roles)
{
    if (!layer_ties_embedding(export, roles))
        return;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        if (tensor->module && !tensor->fixed_type && !tensor->spared_reason)
            tensor->spared_reason = layer_role(roles, tensor->name)->section;
    }
}

/* Some models keep their heads for further tokens as blocks after the last one. */
static void spare_extra_blocks(Export *export)
{
    json_int_t blocks = json_integer_value(json_object_get(export->config, "num_hidden_layers"));
    if (json_integer_value(json_object_get(export->config, "num_nextn_predict_layers")) <= 0)
        return;
    for (size_t i = 0; blocks > 0 && i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        const char *block = strstr(tensor->name, "layers.");
        if (block && !tensor->fixed_type &&
            g_ascii_strtoll(block + strlen("layers."), NULL, 10) >= blocks)
            tensor->spared_reason = "multi-token";
    }
}

Export *export_hf(const Model *model, const Format *format, GError **error)
{
    if (!export_check_decodable(model, error))
        return NULL;
    g_autoptr(Export) export = export_new(model, format);
    g_autoptr(LayerRoles) roles = layer_roles_new(model->config, format);
    HfExporter exporter = {export, layer_target(format), roles};
    export->engines = model->architecture && model->config ? exporter.target->engines
                      : export->is_diffusion_checkpoint    ? ENGINE_COMFYUI
                                                           : 0;
    export->engines |= ENGINE_QUANTPLAN;
    export->float_modules = g_ptr_array_new();
    export->config = json_deep_copy(model->config);
    export->notes = model->notes ? json_deep_copy(model->notes) : json_object();
    json_object_del(export->notes, COMFY_METADATA);
    json_object_set_new(export->notes, "format", json_string("pt"));

    add_tensors(&exporter);
    sort_by_computation_order(export->tensors, export->tensor_count, layer_roles_data(roles));
    if (!layer_ties_resolve(export, roles, error))
        return NULL;
    spare_sections(export, roles);
    spare_extra_blocks(export);
    if (format->fuses)
        fusion_apply(export, roles);
    layer_readers_narrow(export, roles);
    if (exporter.target->finish && !exporter.target->finish(export, roles, error))
        return NULL;
    layer_readers_check_complete(export);
    return g_steal_pointer(&export);
}
