#include "model/layers/layer_target.h"

#include "model/layers/layer_dialects.h"

#define KIND(name) (1U << LAYER_##name)
#define LINEAR_KINDS (KIND(LINEAR) | KIND(OUTPUT) | KIND(HEAD))

static const LayerTarget targets[FORMAT_COUNT] = {
    [FORMAT_COMPRESSED_TENSORS] = {.readers = READER_TRANSFORMERS | READER_VLLM,
                                   .decodes = LINEAR_KINDS},
    [FORMAT_AWQ] = {.readers = READER_TRANSFORMERS | READER_VLLM | READER_AUTOAWQ,
                    .decodes = KIND(LINEAR),
                    .finish = layer_finish_awq},
    [FORMAT_BITSANDBYTES] = {.readers = READER_TRANSFORMERS | READER_VLLM,
                             .decodes = LINEAR_KINDS | KIND(TRANSPOSED)},
    [FORMAT_MLX] = {.readers = READER_MLX_LM,
                    .decodes = LINEAR_KINDS | KIND(TRANSPOSED) | KIND(EMBEDDING) | KIND(ROUTER),
                    .finish = layer_finish_mlx},
    [FORMAT_SAFETENSORS] = {.readers = READER_TRANSFORMERS, .any_matrix = true},
};

const LayerTarget *layer_target(const Format *format)
{
    FormatId id = 0;
    while (!format_is(format, id))
        id++;
    return &targets[id];
}
