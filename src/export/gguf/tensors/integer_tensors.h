/* The rules for a source's tensors of integers: "indices_below", for a table that becomes I32, and
 * "as_metadata", for a short list that becomes the key of the rule's name. */
#pragma once

#include "export/gguf/architecture.h"
#include "export/gguf/tensors/source_tensors.h"

bool integer_tensors_match(const json_t *rule);

/* Claims the rule's tensor in this block, and adds it to the export under `name`. */
bool integer_tensors_add(const SourceTensors *sources, JsonSettings *config, const json_t *rule,
                         const char *name, uint32_t block, const Shape *shape, GError **error);
