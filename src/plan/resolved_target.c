#include "plan/resolved_target.h"

#include "export/comfyui/export_comfyui.h"

#include <string.h>

bool path_ends_in(const char *path, const char *suffix)
{
    return path && strlen(path) >= strlen(suffix) &&
           g_ascii_strcasecmp(path + strlen(path) - strlen(suffix), suffix) == 0;
}

const Type *nearest_held_type(const Format *format, const Type *type)
{
    type = format_own_type(format, type);
    if (format_holds(format, type))
        return type;
    int width = (int)type_bits(type);
    if ((int)type_bits(type_get(format->default_type)) == width)
        return type_get(format->default_type);
    for (TypeId id = TYPE_NAMED_COUNT; id-- > 0;)
        if (format_holds(format, type_get(id)) && (int)type_bits(type_get(id)) == width)
            return type_get(id);
    return NULL;
}

static bool is_hugging_face(const Model *model)
{
    return model->config && model->architecture;
}

/* The format whose layers the source has and could be copied into, or NULL. */
static const Format *own_format(const Model *model)
{
    const Format *format = model->format;
    if (!format || format->needs_config)
        return NULL;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Type *type = model->tensors[i].view->stored_type;
        if (type->kind == TYPE_KIND_SCALED && format_keeps(format, type))
            return format;
    }
    return NULL;
}

const Preset *fp4_source_preset(const Model *model)
{
    if (!is_hugging_face(model) || !model->format || model->adapters->len > 0)
        return NULL;
    const Type *stored = model_main_stored_type(model);
    return type_is_scaled_e2m1(stored) ? preset_of_type(type_counterpart(stored)) : NULL;
}

/* The preset that keeps a quantized source's codes, for a plan that names no type; or NULL.
 * `format` is NULL unless the plan calls for one. */
static const Preset *keeping_preset(const Plan *plan, const Model *model, const Format *format)
{
    if (plan_text(plan, OPTION_TYPE))
        return NULL;
    const Format *own = own_format(model);
    if (own && (!format || format == own))
        return preset_named(PRESET_COPY);
    bool is_gguf = !format || format->block_types;
    return is_gguf && plan_budget(plan) == OPTION_COUNT ? fp4_source_preset(model) : NULL;
}

/* For a type that GGUF and other formats both have, such as MXFP4 and mxfp4. The source and the
 * output's name decide, and failing that, the type's spelling. */
static const Format *format_for_shared_type(const Preset *preset, const char *output,
                                            const Model *model)
{
    const Format *gguf = format_named("gguf"), *comfyui = format_named("comfyui");
    bool is_file = path_ends_in(output, ".safetensors");
    if (!is_file && !path_ends_in(output, "/") && (preset->format->block_types || model->metadata))
        return gguf;
    if (is_hugging_face(model))
        return format_named("compressed-tensors");
    bool suits_comfyui = is_file || format_holds(comfyui, format_own_type(comfyui, preset->base));
    return suits_comfyui ? comfyui : gguf;
}

/* The format of a plan that states none. */
static const Format *default_format(const Preset *preset, const Plan *plan, const Model *model)
{
    const char *output = plan_text(plan, OPTION_OUTPUT);
    const Format *plain = format_named("safetensors");
    if (preset->copies && model->metadata && !path_ends_in(output, ".safetensors"))
        return format_named("gguf");
    if (preset->copies)
        return own_format(model) ? own_format(model) : plain;
    if (preset->base->kind == TYPE_KIND_FLOAT &&
        (path_ends_in(output, ".safetensors") || path_ends_in(output, "/")))
        return plain;
    if (type_counterpart(preset->base) && !preset->dense)
        return format_for_shared_type(preset, output, model);
    if (!preset->format->generic_types)
        return preset->format;
    if (!is_hugging_face(model))
        return plain;
    const Method *method = plan_method(plan);
    bool names_awq = (method && method->folds_scales) || plan_text(plan, OPTION_AWQ_VERSION);
    return names_awq && preset->base == type_get(TYPE_INT4) ? format_named("awq") : preset->format;
}

static const Format *possible_format(const Format *format, const Model *model, GPtrArray *warnings)
{
    if (!format->needs_config || is_hugging_face(model))
        return format;
    if (warnings)
        warnings_add(warnings, "format-changed",
                     "%s needs a Hugging Face folder with its config.json, which %s is not; "
                     "writing safetensors in quantplan's own layout instead",
                     format->name, model->path);
    return format_named("safetensors");
}

ResolvedTarget resolve_target(const Plan *plan, const Model *model, GPtrArray *warnings)
{
    const char *stated = plan_text(plan, OPTION_FORMAT);
    const Format *format = stated ? format_named(stated) : NULL;
    if (!format && path_ends_in(plan_text(plan, OPTION_OUTPUT), ".gguf"))
        format = format_named("gguf");

    const Preset *keeping = keeping_preset(plan, model, format);
    const Preset *preset = keeping ? keeping : plan_preset(plan);
    format =
        possible_format(format ? format : default_format(preset, plan, model), model, warnings);

    const Type *nearest = nearest_held_type(format, preset->base);
    if (nearest == preset->base)
        return (ResolvedTarget){format, preset};
    ResolvedTarget resolved = {format, nearest ? preset_of_type(nearest) : preset};
    if (!nearest)
        resolved.format = possible_format(default_format(preset, plan, model), model, warnings);
    if (warnings && !(nearest && text_same_word(resolved.preset->name, preset->name)))
        warnings_add(warnings, "format-changed",
                     "the %s format cannot hold %s; writing %s as %s instead", format->name,
                     preset->name, resolved.preset->name, resolved.format->name);
    return resolved;
}

bool suit_plan_to_model(Plan *plan, const Model *model)
{
    const Preset *fp4 = fp4_source_preset(model);
    if (fp4 && !plan_text(plan, OPTION_TYPE) && export_gguf_knows(model) &&
        resolve_target(plan, model, NULL).preset == fp4)
        plan_put(plan, OPTION_TYPE, fp4->name, ORIGIN_PLANNER);
    if (plan_text(plan, OPTION_TYPE) || plan_text(plan, OPTION_FORMAT) || own_format(model) ||
        path_ends_in(plan_text(plan, OPTION_OUTPUT), ".gguf") ||
        value_is_from_file(plan_value(plan, OPTION_MODEL, 0)))
        return false;
    bool lacks_gguf =
        is_hugging_face(model) && !export_gguf_knows(model) && !comfyui_gguf_knows(model);
    if (lacks_gguf)
        plan_put(plan, OPTION_TYPE, type_get(TYPE_INT4)->name, ORIGIN_PLANNER);
    else if (model_is_diffusion_checkpoint(model))
        plan_put(plan, OPTION_TYPE, type_get(TYPE_INT8_CONVROT)->name, ORIGIN_PLANNER);
    return lacks_gguf;
}

bool output_is_one_file(const Plan *plan, const Model *model, const Format *format)
{
    const char *output = plan_text(plan, OPTION_OUTPUT);
    if (format->single_file || format->needs_config)
        return format->single_file;
    return output ? path_ends_in(output, ".safetensors") : !model->config;
}
