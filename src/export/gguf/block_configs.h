/* An architecture's blocks: how many there are, and each one's config, from the description's
 * "layer_types", "block_settings" and "multi_token_head". architecture.h declares how the rest of
 * the export counts and selects them. */
#pragma once

#include "export/gguf/architecture.h"

/* Gives each block a copy of the config with its own values, if the description says that blocks
 * differ. */
bool block_configs_build(Architecture *architecture, Export *export, GError **error);
