#include "export/hf/engines.h"

#include "base/embedded.h"
#include "base/json.h"
#include "export/gguf/steps.h"
#include "formats/module_names.h"
#include "model/dialects.h"
#include "model/experts.h"

#include <string.h>

void fusion_link(ExportTensor *last, ExportTensor *tensor)
{
    int32_t distance = (int32_t)(tensor - last);
    tensor->next_fused = last->next_fused - distance;
    last->next_fused = distance;
}

static bool is_quantizable(const ExportTensor *tensor)
{
    return tensor->module && !tensor->fixed_type;
}

/* The length of what a layer's name shares with those fused with it: up to its last part, or up to
 * an expert's number, since one kernel takes all experts of a block. */
static size_t shared_length(const char *module)
{
    const char *number = module_expert_number(module), *dot = strrchr(module, '.');
    if (number)
        return (size_t)(number - module);
    return dot ? (size_t)(dot - module) + 1 : 0;
}

/* The nearest earlier tensor that vLLM fuses with this one, or NULL. Siblings lie together, so it
 * is never far. */
static ExportTensor *fused_before(const Export *export, LayerRoles *roles, ExportTensor *tensor)
{
    enum { FARTHEST = 32 };
    bool is_expert = module_is_expert(tensor->module);
    int set = is_expert ? LAYER_UNFUSED : layer_role(roles, tensor->name)->fused_set;
    if (!is_expert && set == LAYER_UNFUSED)
        return NULL;
    size_t length = shared_length(tensor->module);
    size_t reach = MIN((size_t)(tensor - export->tensors), FARTHEST);
    for (size_t distance = 1; distance <= reach; distance++) {
        ExportTensor *other = tensor - distance;
        if (strncmp(other->name, tensor->name, length) != 0)
            break;
        if (is_quantizable(other) && shared_length(other->module) == length &&
            (is_expert || layer_role(roles, other->name)->fused_set == set))
            return other;
    }
    return NULL;
}

/* Keeps a ring of fused layers float if together they are too narrow for vLLM's kernels. */
static void spare_if_narrow(ExportTensor *last)
{
    uint64_t outputs = 0;
    ExportTensor *member = last;
    do {
        outputs += (member->matrix ? member->matrix : member->view)->rows;
        member += member->next_fused;
    } while (member != last);
    /* Marlin works on tiles of 64 outputs by 128 inputs, and no kernel takes under 32 of either. */
    uint64_t inputs = (last->matrix ? last->matrix : last->view)->columns;
    if (MIN(outputs, inputs) >= 32 && (outputs >= 64 || inputs < 128))
        return;
    do {
        member->spared_reason = member->spared_reason ? member->spared_reason : "narrow";
        member += member->next_fused;
    } while (member != last);
}

void fusion_apply(Export *export, LayerRoles *roles)
{
    ExportTensor *end = export->tensors + export->tensor_count;
    for (ExportTensor *tensor = export->tensors; tensor < end; tensor++) {
        ExportTensor *last = is_quantizable(tensor) ? fused_before(export, roles, tensor) : NULL;
        if (last)
            fusion_link(last, tensor);
    }
    for (ExportTensor *tensor = export->tensors; tensor < end; tensor++)
        if (is_quantizable(tensor) && tensor->next_fused <= 0)
            spare_if_narrow(tensor);
}

/* vLLM chooses its model class by the first of `architectures`. */
static bool has_class(const Export *export, json_t *models)
{
    const char *class =
        json_string_value(json_array_get(json_object_get(export->config, "architectures"), 0));
    const char *model_type;
    json_t *classes;
    json_object_foreach (models, model_type, classes)
        if (class ? list_has_text(classes, class)
                  : g_str_equal(model_type, export->model->architecture))
            return true;
    return false;
}

static bool suits_vllm(Export *export)
{
    /* The only encoder-decoders that vLLM runs are those that transcribe speech. */
    if (json_is_true(json_object_get(export->config, "is_encoder_decoder")) &&
        !json_object_get(export->config, "num_mel_bins"))
        return false;
    g_autoptr(json_t) data = embedded_json("vllm.json");
    if (!has_class(export, json_object_get(data, "models")))
        return false;
    const json_t *not_from = json_object_get(data, "not_from");
    if (dialect_names_model(not_from, export->format->name, export->model))
        return false;
    for (size_t i = 0; i < export->tensor_count; i++)
        if (list_has_pattern_for(json_object_get(data, "unknown_tensors"), export->tensors[i].name))
            return false;
    return engine_config_adapt(export, json_object_get(data, "config"), "vLLM");
}

/* The module that owns a stack, as a new string: "mlp" of mlp.experts.down_proj, and "moe" of
 * Granite's moe.output_linear.weight. */
static char *parent_of_stack(const char *name)
{
    const char *end = strstr(name, DIALECT_EXPERTS);
    if (end)
        return g_strndup(name, (size_t)(end - name));
    char *parent = g_strdup(name);
    for (int parts = 0; parts < 2; parts++) {
        char *dot = strrchr(parent, '.');
        if (dot)
            *dot = '\0';
    }
    return parent;
}

/* vLLM takes experts as quantized unless config.json says otherwise of a block's first expert. A
 * stack has no such module, so it is listed under the names that vLLM asks about. */
static void list_stacked_experts(Export *export)
{
    static const char *const projections[] = {"gate_proj", "up_proj", "down_proj"};
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        if (g_strcmp0(tensor->fixed_reason, LAYER_STACKED) != 0)
            continue;
        g_autofree char *parent = parent_of_stack(tensor->name);
        for (size_t j = 0; j < G_N_ELEMENTS(projections); j++) {
            char *module = g_strconcat(parent, DIALECT_EXPERTS "0.", projections[j], NULL);
            export_keep(export, module);
            if (!g_ptr_array_find_with_equal_func(export->float_modules, module, g_str_equal, NULL))
                g_ptr_array_add(export->float_modules, module);
        }
    }
}

/* Warns if the format must leave most linear layers float, and suggests another format. */
static void warn_if_mostly_float(Export *export, LayerRoles *roles)
{
    uint64_t undecoded = 0, decoded = 0;
    const ExportTensor *example = NULL;
    const char *advice = "";
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        uint64_t weights = shape_elements(&tensor->view->shape);
        if (!tensor->fixed_type) {
            decoded += tensor->spared_reason ? 0 : weights;
            continue;
        }
        LayerKind kind = tensor->module ? layer_role(roles, tensor->name)->kind : LAYER_TABLE;
        if (kind != LAYER_LINEAR && kind != LAYER_TRANSPOSED && kind != LAYER_RAW &&
            !g_str_equal(tensor->fixed_reason, LAYER_STACKED))
            continue;
        undecoded += weights;
        if (example && weights <= shape_elements(&example->view->shape))
            continue;
        example = tensor;
        if (kind == LAYER_TRANSPOSED)
            advice = "; --format bitsandbytes or mlx can quantize them";
        else if (kind == LAYER_LINEAR)
            advice = "; --format compressed-tensors can quantize them";
        else if (unfused_suits(export->model, format_named("mlx")))
            advice = "; --format gguf or mlx can quantize them";
        else
            advice = "";
    }
    if (example && undecoded > decoded && export->format->needs_config)
        warnings_add(
            export->warnings, "mostly-float",
            "%s: most matrices stay float in the %s format, whose engines would not decode "
            "those such as %s (%s)%s",
            export->model->path, export->format->name, example->source_name, example->fixed_reason,
            advice);
}

static bool suits_transformers(const Export *export, const LayerRoles *roles, const Format *format)
{
    const json_t *lists = json_object_get(layer_roles_data(roles), "not_in_transformers");
    return !format_lists_model_within(json_object_get(lists, format->name), export->config);
}

/* transformers would fill a missing weight with random numbers, and other engines fail. A model
 * with its own code may have any weights. */
void engines_check_complete(Export *export)
{
    const Model *model = export->model;
    if (!model->config || json_object_get(model->config, "auto_map") || !export_gguf_knows(model))
        return;
    bool needs_output = export->format->loaded_by & ENGINE_MLX_LM ||
                        model_class_matches(model->config, MODEL_CLASS_GENERATES);
    g_autofree char *missing = tensor_map_find_missing(model, needs_output);
    if (!missing)
        return;
    export->engines &= ENGINE_QUANTPLAN;
    warnings_add(export->warnings, "missing-tensor",
                 "%s: has no tensor %s, which config.json calls for, so no engine will run the "
                 "result; correct config.json, or add the file that holds the tensor",
                 model->path, missing);
}

void engines_narrow(Export *export, LayerRoles *roles)
{
    const char *path = export->model->path;
    if (export->format->loaded_by & ENGINE_VLLM)
        list_stacked_experts(export);
    if (export->engines & ENGINE_VLLM && !suits_vllm(export))
        export->engines &= ~(unsigned)ENGINE_VLLM;
    warn_if_mostly_float(export, roles);
    const json_t *own_code = json_object_get(layer_roles_data(roles), "needs_own_code");
    if (export->engines & ENGINE_TRANSFORMERS && format_lists_model(own_code, export->config)) {
        export->engines &= ~(unsigned)ENGINE_TRANSFORMERS;
        warnings_add(export->warnings, "engine-untested",
                     "%s: transformers has no %s, and runs it only by the folder's own code, with "
                     "trust_remote_code; try the result before relying on it",
                     path, export->model->architecture);
    } else if (!suits_transformers(export, roles, export->format)) {
        export->engines &= ~(unsigned)ENGINE_TRANSFORMERS;
        warnings_add(
            export->warnings, "transformers-will-not-load",
            "%s: transformers cannot load this architecture from %s%s", path, export->format->name,
            suits_transformers(export, roles, &format_bitsandbytes) ? "; try --format bitsandbytes"
                                                                    : "");
    } else if (export->format->fuses && module_names_unknown(export->config)) {
        warnings_add(export->warnings, "transformers-renames",
                     "%s: transformers renames this architecture's layers in ways that quantplan "
                     "does not know; if it reports missing keys, it has not loaded the result",
                     path);
    }
}
