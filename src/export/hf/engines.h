/* The last steps of export_hf, which adapt an export to the inference engines that load its format,
 * and clear from export->engines those that cannot load this model. */
#pragma once

#include "export/export.h"
#include "model/layer_roles.h"

#define LAYER_STACKED "stacked experts"

/* Links the layers that vLLM fuses into one matrix, and keeps float those too narrow for its
 * kernels. The tensors must be in their final order. */
void fusion_apply(Export *export, LayerRoles *roles);
/* Adds a later tensor, which stands alone, to the ring that ends with `last`. */
void fusion_link(ExportTensor *last, ExportTensor *tensor);

/* Checks that vLLM and transformers know the model, and warns if most layers must stay float. */
void engines_narrow(Export *export, LayerRoles *roles);
/* Clears every engine, with a warning, if the model lacks a weight of its architecture. */
void engines_check_complete(Export *export);

/* Engines still read keys of config.json that transformers 5 has renamed or does not save, and
 * ignore some that change what a model computes. This applies the `config` rules of data/mlx.json
 * or data/vllm.json to the export's config and its text_config. False, with a warning, if the model
 * has a setting that the engine would not honour. */
bool engine_config_adapt(Export *export, const json_t *rules, const char *engine);

/* Makes the changes that one format's engines need: mlx-lm's and AutoAWQ's names and tensors (see
 * model/dialects.h), and the limits under which transformers loads compressed-tensors. */
bool dialect_apply(Export *export, GError **error);
