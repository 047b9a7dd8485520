/* Recognises quantized safetensors models that no format decodes. Their tensors are codes that mean
 * nothing without scales stored elsewhere, so they must not pass for weights. */
#pragma once

#include "formats/parts.h"

/* Each fails, naming the scheme, where it finds a sign of one. A config's section over
 * tensors that are all floats is none: merging and dequantizing leave it behind. */
bool prequantized_check_config(const char *path, const json_t *config, const PartTable *table,
                               GError **error);
/* Looks at the tensors that no layer has taken. Unless they need scales, FP8 tensors without
 * one are plain floats. */
bool prequantized_check_tensors(const PartTable *table, bool fp8_needs_scales, GError **error);

/* `config` may be NULL. */
bool prequantized_quantizes_activations(const json_t *config);

/* Removes the keys that describe quantization. `config` may be NULL. */
void prequantized_strip_config(json_t *config);
