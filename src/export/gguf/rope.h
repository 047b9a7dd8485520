/* Rotary position embedding: its base and its scaling, from config.json in the old or the new
 * style, as GGUF keys and generated tensors. */
#pragma once

#include "export/export.h"
#include "model/architecture.h"

/* Call it once the tensors' shapes have confirmed the size of a head. */
bool rope_export(Export *export, const Architecture *architecture, GError **error);
