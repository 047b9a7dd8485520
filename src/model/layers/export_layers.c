/* The export for the formats that keep a source's own tensors: which of them a format's readers
 * would decode, and which had better stay float. */
#include "model/export/tensor_table.h"
#include "model/layers/layer_order.h"
#include "model/layers/layer_target.h"
#include "model/layers/layer_ties.h"
#include "model/transforms.h"

#include <string.h>

#define WEIGHT ".weight"

/* The fewest outputs and inputs that any of vLLM's kernels takes. */
enum { NARROWEST = 32 };

typedef struct {
    Export *export;
    const LayerTarget *target;
    LayerRoles *roles;
} Exporter;

static void fix(ExportTensor *tensor, const char *reason)
{
    const Type *stored = tensor->view->stored_type;
    tensor->fixed_type = type_is_quantized(stored) ? type_get(TYPE_F32) : stored;
    tensor->fixed_reason = reason;
}

static const char *why_no_matrix(const char *name, const View *view)
{
    const char *reason = tensor_table_unquantizable(name, view);
    if (reason && !(view->shape.rank == 2 && strcmp(reason, "vector") == 0))
        return reason;
    if (view->shape.rank == 2)
        return NULL;
    if (strstr(name, "exp"))
        return "stacked experts";
    return g_str_has_suffix(name, WEIGHT) ? "convolution" : "not a matrix";
}

static const char *why_spared(const Exporter *exporter, const LayerRole *role, const Shape *shape)
{
    if (role->kind != LAYER_LINEAR && role->kind != LAYER_TRANSPOSED && role->kind != LAYER_RAW)
        return role->reason;
    bool narrow = MIN(shape->dims[0], shape->dims[1]) < NARROWEST;
    return narrow && exporter->export->format->fuses ? "narrow" : NULL;
}

static void judge(const Exporter *exporter, ExportTensor *tensor)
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
    tensor->module = tensor_table_keep(exporter->export, g_strndup(tensor->name, length));
    if (!layer_target_decodes(target, role->kind)) {
        fix(tensor, role->reason);
        return;
    }
    tensor->spared_reason = why_spared(exporter, role, &tensor->view->shape);
    if (role->kind != LAYER_TRANSPOSED || target->any_matrix)
        return;
    if (tensor->view->rows > VIEW_MAX_COLUMNS)
        fix(tensor, "too tall");
    else
        tensor->matrix = tensor_table_keep(exporter->export, view_new_transposed(tensor->view));
}

static bool is_quantizable(const ExportTensor *tensor)
{
    return tensor->module && !tensor->fixed_type;
}

/* Towers and extra heads are spared only beside a language model. */
static void spare_sections(const Exporter *exporter)
{
    Export *export = exporter->export;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        if (is_quantizable(tensor) && !tensor->spared_reason)
            tensor->spared_reason = layer_role(exporter->roles, tensor->name)->section;
    }
}

static size_t parent_length(const char *module)
{
    const char *dot = strrchr(module, '.');
    return dot ? (size_t)(dot - module) + 1 : 0;
}

/* Siblings lie together, so the one before a tensor in its set is never far. */
static ExportTensor *fused_before(const Exporter *exporter, ExportTensor *tensor, int set)
{
    enum { FARTHEST = 32 };
    size_t length = parent_length(tensor->module);
    size_t reach = MIN((size_t)(tensor - exporter->export->tensors), FARTHEST);
    for (ExportTensor *other = tensor; other-- > tensor - reach;) {
        if (strncmp(other->name, tensor->name, length) != 0)
            break;
        if (is_quantizable(other) && parent_length(other->module) == length &&
            layer_role(exporter->roles, other->name)->fused_set == set)
            return other;
    }
    return NULL;
}

static void link_fused(const Exporter *exporter)
{
    for (size_t i = 0; i < exporter->export->tensor_count; i++) {
        ExportTensor *tensor = &exporter->export->tensors[i];
        int set = is_quantizable(tensor) ? layer_role(exporter->roles, tensor->name)->fused_set
                                         : LAYER_UNFUSED;
        ExportTensor *last = set == LAYER_UNFUSED ? NULL : fused_before(exporter, tensor, set);
        if (!last)
            continue;
        int32_t distance = (int32_t)(tensor - last);
        tensor->next_fused = last->next_fused - distance;
        last->next_fused = distance;
    }
}

static void warn_of_quantized_source(Export *export)
{
    const Model *model = export->model;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Type *type = model->tensors[i].view->stored_type;
        if (!type_is_quantized(type))
            continue;
        warnings_add(export->warnings,
                     "%s: is already quantized (%s), so quantizing it again adds to the damage; "
                     "start from the model in F32, F16 or BF16 if you can",
                     model->path, type->name);
        return;
    }
}

static void copy_settings(Export *export)
{
    export->config = json_deep_copy(export->model->config);
    json_object_del(export->config, "quantization_config");
    json_object_del(export->config, "quantization");
    json_object_del(export->config, "compression_config");
    json_object_del(json_object_get(export->config, "text_config"), "quantization_config");
    export->notes = json_pack("{ss}", "format", "pt");
}

Export *export_layers(const Model *model, const Format *format, GError **error)
{
    if (!export_check_decodable(model, error))
        return NULL;
    g_autoptr(Export) export = export_new(model, format);
    g_autoptr(LayerRoles) roles = layer_roles_new(model->config);
    Exporter exporter = {export, layer_target(format), roles};
    export->readers = exporter.target->readers | READER_QUANTPLAN;
    export->float_modules = g_ptr_array_new();
    copy_settings(export);
    warn_of_quantized_source(export);

    for (size_t i = 0; i < model->tensor_count; i++) {
        const Tensor *source = &model->tensors[i];
        ExportTensor tensor = {
            .source_name = source->name, .name = source->name, .view = source->view};
        judge(&exporter, &tensor);
        tensor_table_add(export, tensor);
    }
    layer_order_sort(export->tensors, export->tensor_count, layer_roles_knowledge(roles));
    if (!layer_ties_resolve(export, roles, error))
        return NULL;
    spare_sections(&exporter);
    if (format->fuses)
        link_fused(&exporter);
    if (exporter.target->finish && !exporter.target->finish(export, roles, error))
        return NULL;
    return g_steal_pointer(&export);
}
