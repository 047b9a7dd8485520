/* Recognises quantized safetensors models that no format decodes. Their tensors are codes that mean
 * nothing without scales stored elsewhere, so they must not pass for weights. */
#pragma once

#include "model/model.h"

/* Older quantizers keep their settings in a file of their own, or do not name their method. This
 * gives the model's config the quantization_config that newer ones write. */
bool prequantized_complete_config(Model *model, const PartTable *table, GError **error);

/* Fails, naming the method, if config.json describes quantization that no format has decoded. Such
 * a section over tensors that are all floats is ignored, since merging and dequantizing leave it
 * behind. */
bool prequantized_check_config(const char *path, const json_t *config, const PartTable *table,
                               GError **error);
/* Fails, naming the method, if a tensor that no layer has taken holds codes or scales. Without
 * `fp8_needs_scales`, FP8 tensors that have no scale are plain floats. */
bool prequantized_check_tensors(const PartTable *table, bool fp8_needs_scales, GError **error);

/* Whether the config, which may be NULL, also quantizes the layers' inputs. */
bool prequantized_quantizes_activations(const json_t *config);

/* Removes the keys that describe quantization. `config` may be NULL. */
void prequantized_strip_config(json_t *config);
