/* The part of a layout that finds which engines would refuse its schemes or its mix of types. Most
 * of the limits are vLLM's, with the lists of models in data/vllm.json. */
#include "base/embedded.h"
#include "base/json.h"
#include "formats/awq.h"
#include "formats/compressed_tensors.h"
#include "formats/module_names.h"
#include "plan/layout/steps.h"

#include <string.h>

/* A model's limits in data/vllm.json. */
typedef struct {
    const Export *export;
    const json_t *knowledge;
    bool float_output, scales_by_row;
} VllmLimits;

/* What vLLM would take instead of a scheme for which it has no kernel. */
static const char *supported_schemes(const Format *format, const QuantScheme *scheme)
{
    if (format->vllm_schemes)
        return format->vllm_schemes;
    if (scheme->levels == LEVELS_FP8)
        return "it takes granularity per_channel, or per_block with dynamic activations";
    if (scheme->bits == 8)
        return "it takes the symmetric scheme, per_channel or, without rounded activations, in "
               "groups of 32, 64 or 128";
    if (scheme->bits == 4)
        return "it takes groups of 32, 64 or 128, or per_channel, without rounded activations";
    return "it takes the symmetric scheme, in groups of 32, 64 or 128 or per_channel, without "
           "rounded activations";
}

static bool has_kernels(Layout *layout)
{
    /* A shape that suits every kernel, so that only the scheme is judged. */
    static const Shape any_shape = {2, {4096, 4096}};
    const Format *format = layout->target.format;
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        const QuantScheme *scheme = &form->storage.scheme;
        if (form->users == 0 || form->storage.type->kind != TYPE_KIND_SCALED ||
            format->engines(scheme, &any_shape) & ENGINE_VLLM)
            continue;
        warnings_add(layout->warnings, "vllm-will-not-load",
                     "vLLM will not load the result, having no kernel for this %s (%s); %s",
                     form->storage.type->name, layout_scheme_text(scheme).text,
                     supported_schemes(format, scheme));
        return false;
    }
    return true;
}

/* vLLM's fused MoE kernels take fewer schemes than its linear ones. */
static const char *why_not_expert(const VllmLimits *limits, const QuantScheme *scheme,
                                  const View *view)
{
    enum { MARLIN_TILE = 128 };
    if (scheme->levels == LEVELS_E2M1)
        return NULL;
    if (compressed_tensors_is_packed(scheme)) {
        bool takes_rows = limits->export->format->channel_experts && scheme->bits % 4 == 0 &&
                          view->columns % MARLIN_TILE == 0;
        if (scheme->granularity == PER_GROUP || takes_rows)
            return NULL;
        return "it takes such experts only in groups; use --granularity per_group";
    }
    bool dynamic_rows = scheme->granularity == PER_CHANNEL && scheme->dynamic_activations;
    if (scheme->levels != LEVELS_FP8)
        return dynamic_rows ? NULL
                            : "it takes W8A8 experts only per_channel, with dynamic activations";
    bool dynamic_blocks = scheme->granularity == PER_TILE && scheme->dynamic_activations;
    bool static_tensor = scheme->granularity == PER_TENSOR && scheme->static_activations;
    if (dynamic_rows || dynamic_blocks || static_tensor)
        return NULL;
    return "it takes FP8 experts per_channel or per_block with dynamic activations, or per_tensor "
           "with static ones";
}

/* Whether each matrix that vLLM fuses, or finds fused in this one, starts on a block of FP8. */
static bool fills_blocks(const VllmLimits *limits, const ExportTensor *tensor, uint32_t block)
{
    const json_t *fused = json_object_get(limits->knowledge, "stored_fused");
    uint64_t rows = tensor->view->rows;
    if (list_has_pattern_for(json_object_get(fused, "gate_up"), tensor->module))
        return rows / 2 % block == 0;
    if (list_has_pattern_for(json_object_get(fused, "qkv"), tensor->module))
        return (rows - tensor->view->columns) / 2 % block == 0;
    return rows % block == 0 ||
           list_has_pattern_for(json_object_get(fused, "last"), tensor->module);
}

/* For a tensor that would stay float but for a rule. */
static const char *why_not_spared(const VllmLimits *limits, const ExportTensor *tensor)
{
    /* vLLM reads a multi-token head only to speculate. */
    if (g_str_equal(tensor->spared_reason, "multi-token"))
        return NULL;
    if (module_is_output(tensor->module) && !limits->float_output)
        return NULL;
    return "it may build that as a plain layer; --exclude it";
}

static const char *why_not(const VllmLimits *limits, const ExportTensor *tensor,
                           const QuantScheme *scheme)
{
    const char *reason = tensor->spared_reason ? why_not_spared(limits, tensor) : NULL;
    if (reason)
        return reason;
    if (!(limits->export->format->engines(scheme, &tensor->view->shape) & ENGINE_VLLM))
        return "its kernels do not take that shape; --exclude it";
    if (limits->scales_by_row &&
        (compressed_tensors_is_packed(scheme) || scheme->granularity != PER_CHANNEL))
        return "it reorders this model's rows as it loads; use fp8, or int8 with --scheme dynamic";
    if (scheme->granularity == PER_TILE && !fills_blocks(limits, tensor, scheme->group))
        return "its rows do not fill whole blocks; use --granularity per_channel";
    return module_is_expert(tensor->module) ? why_not_expert(limits, scheme, tensor->view) : NULL;
}

static const QuantScheme *scheme_of(const Layout *layout, size_t tensor)
{
    const TensorStorage *storage = &layout->tensors[tensor].form->storage;
    return storage->type->kind == TYPE_KIND_SCALED ? &storage->scheme : NULL;
}

/* Rows of different lengths can give one type different groups, or make it fall back to another. */
static bool is_like_fused(const Layout *layout, size_t tensor)
{
    const QuantScheme *own = scheme_of(layout, tensor);
    const QuantScheme *next =
        scheme_of(layout, tensor + (size_t)layout->catalog->tensors[tensor].next_fused);
    return next && own->type == next->type && own->granularity == next->granularity &&
           own->group == next->group;
}

/* In some models vLLM matches the lists of config.json against names that no list has. */
static bool is_uniform_if_needed(Layout *layout, const json_t *knowledge)
{
    const Export *export = layout->catalog->export;
    const json_t *models =
        json_object_get(json_object_get(knowledge, "uniform"), export->format->name);
    if (!format_lists_model(models, export->config))
        return true;
    const Type *first = NULL;
    for (size_t i = 0; i < layout->count; i++) {
        const Type *type = layout->tensors[i].type;
        if (export->tensors[i].fixed_type || export->tensors[i].spared_reason)
            continue;
        if (first && type != first) {
            warnings_add(layout->warnings, "vllm-will-not-load",
                         "vLLM will not load the result, which has both %s and %s: in this "
                         "architecture it needs one type for all matrices",
                         first->name, type->name);
            return false;
        }
        first = type;
    }
    return true;
}

static bool takes_tensors(Layout *layout, const json_t *knowledge)
{
    const Export *export = layout->catalog->export;
    VllmLimits limits = {export, knowledge,
                         .float_output = format_lists_model(
                             json_object_get(knowledge, "float_output"), export->config),
                         .scales_by_row = format_lists_model(
                             json_object_get(knowledge, "scales_by_row"), export->config)};
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        const QuantScheme *scheme = scheme_of(layout, i);
        if (!scheme)
            continue;
        const char *reason = why_not(&limits, tensor, scheme);
        if (!reason && !is_like_fused(layout, i))
            reason = "it needs one scheme for all that it fuses with that; state a --group-size "
                     "that divides all their rows, or --granularity per_channel";
        if (reason) {
            warnings_add(layout->warnings, "vllm-will-not-load",
                         "vLLM will not load the result, where %s is %s: %s", tensor->source_name,
                         scheme->type->name, reason);
            return false;
        }
    }
    return true;
}

static void check_vllm(Layout *layout)
{
    if (!(layout->catalog->export->engines & ENGINE_VLLM) || layout->quantized == 0)
        return;
    g_autoptr(json_t) knowledge = embedded_json("vllm.json");
    if (!has_kernels(layout) || !takes_tensors(layout, knowledge) ||
        !is_uniform_if_needed(layout, knowledge))
        layout->engines &= ~(unsigned)ENGINE_VLLM;
}

GArray *layout_modules(const Layout *layout)
{
    const GPtrArray *others = layout->catalog->export->float_modules;
    GArray *modules = g_array_new(FALSE, FALSE, sizeof(HfModule));
    for (size_t i = 0; i < layout->count; i++) {
        const TensorStorage *storage = &layout->tensors[i].form->storage;
        HfModule module = {layout->catalog->tensors[i].module,
                           storage->type->kind == TYPE_KIND_SCALED ? &storage->scheme : NULL};
        if (module.module)
            g_array_append_val(modules, module);
    }
    for (guint i = 0; others && i < others->len; i++)
        g_array_append_vals(modules, &(HfModule){others->pdata[i], NULL}, 1);
    return modules;
}

static void check_for_clash(Layout *layout)
{
    const Export *export = layout->catalog->export;
    if (!export->one_group || !export->format->clash || layout->quantized == 0)
        return;
    g_autoptr(GArray) modules = layout_modules(layout);
    const char *clash =
        export->format->clash(export->config, &g_array_index(modules, HfModule, 0), modules->len);
    if (!clash)
        return;
    layout->engines &= ~(unsigned)ENGINE_TRANSFORMERS;
    warnings_add(layout->warnings, "transformers-will-not-load",
                 "transformers will not load the result, since %s", clash);
}

static void check_autoawq(Layout *layout)
{
    if (!(layout->engines & ENGINE_AUTOAWQ))
        return;
    g_autoptr(GArray) modules = layout_modules(layout);
    if (!awq_suits_autoawq(&g_array_index(modules, HfModule, 0), modules->len))
        layout->engines &= ~(unsigned)ENGINE_AUTOAWQ;
}

void check_engine_limits(Layout *layout)
{
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        const TensorStorage *storage = &form->storage;
        if (form->users == 0 || storage->type->kind != TYPE_KIND_SCALED)
            continue;
        const View *view = encoder_view(&layout->catalog->tensors[form->example], storage->type);
        layout->engines &= layout->target.format->engines(&storage->scheme, &view->shape);
    }
    check_for_clash(layout);
    check_autoawq(layout);
    check_vllm(layout);
}
