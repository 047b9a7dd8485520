/* config.json as an inference engine reads it. Engines still read keys that transformers 5 has
 * renamed or does not save, and pass over some that change what a model computes. */
#pragma once

#include "export/export.h"

/* Applies the `config` rules of data/mlx.json or data/vllm.json (docs/formats.md has the schema) to
 * the export's config and to its text_config. Returns false, with a warning, if the model has a
 * setting that the engine would not honour. */
bool engine_config_adapt(Export *export, const json_t *rules, const char *engine);
