/* Warnings about a result that is what the plan asks for, but may not be what the user expects. */
#include "export/hf/engines.h"
#include "plan/layout/steps.h"
#include "plan/resolved_target.h"
#include "quant/ggml/codebook/codebook.h"

static void warn_of_quantized_source(Layout *layout)
{
    const Export *export = layout->catalog->export;
    bool decodes = false, encodes = false;
    for (size_t i = 0; export->quantized_types && !encodes && i < layout->count; i++) {
        const View *view = export->tensors[i].view;
        const TensorStorage *storage = &layout->tensors[i].form->storage;
        if (!type_is_quantized(view->stored_type) || storage->copied ||
            (storage->type == view->stored_type && storage->type == view->type))
            continue;
        decodes = true;
        encodes = type_is_quantized(storage->type);
    }
    if (decodes)
        warnings_add(
            layout->warnings, "requantized",
            "%s: is already quantized (%s), and %s the quality loss; for the best result start "
            "from the model in F32, F16 or BF16",
            export->model->path, export->quantized_types,
            encodes ? "quantizing it again adds to" : "decoding it does not undo");
}

static void warn_if_lost_to_comfyui(Layout *layout)
{
    const Format *format = layout->target.format;
    const char *output = plan_text(layout->plan, OPTION_OUTPUT);
    if (format->own_layout && layout->quantized > 0 &&
        layout->catalog->export->is_diffusion_checkpoint && !plan_text(layout->plan, OPTION_FORMAT))
        warnings_add(layout->warnings, "comfyui-will-not-load",
                     "ComfyUI will not load the result, which is in quantplan's own layout; for "
                     "ComfyUI, add --format comfyui");
    if (format->loaded_by & ENGINE_COMFYUI && output && !path_ends_in(output, ".safetensors") &&
        !path_ends_in(output, ".sft") && !path_ends_in(output, "/"))
        warnings_add(layout->warnings, "comfyui-suffix",
                     "%s: ComfyUI reads a file by its suffix, so end the name in .safetensors",
                     output);
}

static void warn_of_slow_types(Layout *layout)
{
    for (size_t i = 0; layout->catalog->export->slow_types && i < layout->count; i++) {
        const Type *type = layout->tensors[i].type;
        if (type_is_quantized(type) && type_can_plan(type) &&
            layout->catalog->export->slow_types & TYPE_BIT(type_index(type))) {
            warnings_add(layout->warnings, "comfyui-slow-type",
                         "ComfyUI-GGUF has no GPU decoder for %s, and would decode it with NumPy "
                         "at every step; choose a K type, such as Q3_K_S",
                         type->name);
            return;
        }
    }
}

/* llm-compressor spells these schemes in upper case too, and means a folder by them. */
static void warn_of_gguf_by_spelling(Layout *layout)
{
    const Plan *plan = layout->plan;
    const Preset *preset = layout->preset;
    const char *output = plan_text(plan, OPTION_OUTPUT);
    if (!layout->target.format->block_types || !type_counterpart(preset->base) || preset->dense ||
        layout->budget || !layout->catalog->model->config || plan_text(plan, OPTION_FORMAT) ||
        path_ends_in(output, ".gguf") || !output)
        return;
    warnings_add(
        layout->warnings, "upper-case-type",
        "%s in upper case means a GGUF file; for a folder that vLLM loads, ask for type %s",
        preset->name, type_counterpart(preset->base)->name);
}

static bool uses_codebook(const Layout *layout)
{
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        if (form->users > 0 && type_has_codebook(form->storage.type))
            return true;
    }
    return false;
}

/* A budget without calibration has a warning of its own. */
static void warn_of_uncalibrated_codebook(Layout *layout)
{
    if (layout->imatrix || layout->budget ||
        method_calibrates(method_named(layout_method(layout))) || !uses_codebook(layout))
        return;
    size_t tensor = layout_first_lacking_importance(layout);
    if (tensor < layout->count && type_has_codebook(layout->tensors[tensor].type))
        warnings_add(layout->warnings, "needs-calibration",
                     "%s loses much more quality without calibration; add --imatrix FILE, --method "
                     "imatrix or --method best",
                     layout->choices[tensor].reason == REASON_PRESET
                         ? layout->preset->name
                         : layout->tensors[tensor].type->name);
}

static void warn_if_no_experts(Layout *layout)
{
    const Preset *preset = layout->preset;
    bool lacks_experts = preset->dense && !plan_is_pure(layout->plan) && layout->quantized > 0;
    for (size_t i = 0; lacks_experts && i < layout->count; i++)
        lacks_experts = !layout->catalog->facts[i].stacked;
    if (lacks_experts)
        warnings_add(
            layout->warnings, "no-experts",
            "%s: has no experts, so %s comes to %s; --type %s gives that type to any matrix",
            layout->catalog->model->path, preset->name, preset->dense->name, preset->base->name);
}

/* The other formats' exports say so themselves, but this format's export also serves to write
 * floats. */
static void warn_of_float_experts(Layout *layout)
{
    if (!layout->target.format->any_matrix || layout->quantized == 0)
        return;
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (g_strcmp0(tensor->fixed_reason, LAYER_STACKED) == 0) {
            warnings_add(layout->warnings, "experts-stay-float",
                         "the safetensors format quantizes only matrices, so stacked experts such "
                         "as %s stay float",
                         tensor->source_name);
            return;
        }
    }
}

void warn_of_outcome(Layout *layout)
{
    warn_of_uncalibrated_codebook(layout);
    warn_if_no_experts(layout);
    warn_of_float_experts(layout);
    warn_of_quantized_source(layout);
    warn_if_lost_to_comfyui(layout);
    warn_of_slow_types(layout);
    warn_of_gguf_by_spelling(layout);
}
