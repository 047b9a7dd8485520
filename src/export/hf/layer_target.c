#include "export/hf/layer_target.h"

#include "export/hf/engines.h"
#include "formats/compressed_tensors.h"
#include "formats/module_names.h"

#define KIND(name) (1U << LAYER_##name)
#define LINEAR_KINDS (KIND(LINEAR) | KIND(OUTPUT) | KIND(HEAD))

static bool finish_compressed_tensors(Export *export, LayerRoles *roles G_GNUC_UNUSED,
                                      GError **error G_GNUC_UNUSED)
{
    if (!(export->engines & ENGINE_TRANSFORMERS))
        return true;
    export->one_group = export->one_width = compressed_tensors_decoded_on_load(export->config);
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        tensor->unmixed = tensor->module && module_is_expert(tensor->module);
        export->one_group |= tensor->unmixed;
    }
    return true;
}

static const LayerTarget targets[FORMAT_COUNT] = {
    [FORMAT_COMPRESSED_TENSORS] = {.engines = ENGINE_TRANSFORMERS | ENGINE_VLLM,
                                   .decodes = LINEAR_KINDS,
                                   .finish = finish_compressed_tensors},
    [FORMAT_AWQ] = {.engines = ENGINE_TRANSFORMERS | ENGINE_VLLM | ENGINE_AUTOAWQ,
                    .decodes = KIND(LINEAR),
                    .finish = dialect_apply_awq},
    [FORMAT_BITSANDBYTES] = {.engines = ENGINE_TRANSFORMERS,
                             .decodes = LINEAR_KINDS | KIND(TRANSPOSED),
                             .refuses_experts = true},
    [FORMAT_MLX] = {.engines = ENGINE_MLX_LM,
                    .decodes = LINEAR_KINDS | KIND(TRANSPOSED) | KIND(EMBEDDING),
                    .finish = dialect_apply_mlx},
    [FORMAT_SAFETENSORS] = {.engines = ENGINE_TRANSFORMERS, .any_matrix = true},
};

const LayerTarget *layer_target(const Format *format)
{
    FormatId id = 0;
    while (!format_is(format, id))
        id++;
    return &targets[id];
}
