#include "model/layers/layer_readers.h"

#include "format/formats/module_names.h"
#include "model/layers/layer_ties.h"
#include "model/unfused.h"

/* vLLM runs models of text, and of encoder-decoders only those that transcribe speech. */
static bool suits_vllm(const Export *export, LayerRoles *roles)
{
    bool transcribes = json_object_get(export->config, "num_mel_bins");
    return layer_ties_embedding(export, roles) &&
           (transcribes || !json_is_true(json_object_get(export->config, "is_encoder_decoder")));
}

/* The plan gives each tensor's reason. This is for a model that a format can do little for. */
static void warn_of_undecoded(Export *export, LayerRoles *roles)
{
    uint64_t undecoded = 0, decoded = 0;
    const ExportTensor *example = NULL;
    const char *way_out = "";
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
        way_out = kind == LAYER_TRANSPOSED ? "; --format bitsandbytes or mlx can quantize them"
                  : kind == LAYER_LINEAR   ? "; --format compressed-tensors can quantize them"
                  : unfused_suits(export->model, format_get(FORMAT_MLX))
                      ? "; --format gguf or mlx can quantize them"
                      : "";
    }
    if (example && undecoded > decoded && export->format->needs_config)
        warnings_add(export->warnings,
                     "%s: most layers stay float in the %s format, whose readers would not decode "
                     "those such as %s (%s)%s",
                     export->model->path, export->format->name, example->source_name,
                     example->fixed_reason, way_out);
}

static bool suits_transformers(const Export *export, const LayerRoles *roles, const Format *format)
{
    const json_t *lists = json_object_get(layer_roles_knowledge(roles), "not_in_transformers");
    return !format_lists_model_within(json_object_get(lists, format->name), export->config);
}

void layer_readers_narrow(Export *export, LayerRoles *roles)
{
    const char *path = export->model->path;
    if (!suits_vllm(export, roles))
        export->readers &= ~(unsigned)READER_VLLM;
    warn_of_undecoded(export, roles);
    if (!suits_transformers(export, roles, export->format)) {
        export->readers &= ~(unsigned)READER_TRANSFORMERS;
        warnings_add(export->warnings, "%s: transformers cannot load this architecture from %s%s",
                     path, export->format->name,
                     suits_transformers(export, roles, &format_bitsandbytes)
                         ? "; try --format bitsandbytes"
                         : "");
    } else if (export->format->fuses && module_names_unknown(export->config)) {
        warnings_add(export->warnings,
                     "%s: transformers renames this architecture's layers in ways that quantplan "
                     "does not know; if it reports missing keys, it has not loaded the result",
                     path);
    }
}
