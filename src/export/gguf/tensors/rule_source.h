/* The members of a tensor's rule that say where its values come from: "source" or "spellings", with
 * "shards", "beside", "may_be_padded" and "times"; or else "filled_with". */
#pragma once

#include "export/gguf/tensors/source_tensors.h"
#include "export/settings.h"

/* Like source_tensors_find, for any of those. `tensor` comes with its GGUF name. */
bool rule_source_find(const SourceTensors *sources, JsonSettings *config, const json_t *rule,
                      uint32_t block, const Shape *shape, ExportTensor *tensor, GError **error);
