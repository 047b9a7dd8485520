/* For a GGUF that keeps its source's own tensors and keys. */
#pragma once

#include "export/export.h"

/* A new copy of a GGUF source's keys, without those that describe quantization, which the layout
 * sets. Empty for another source. */
GgufMetadata *unchanged_metadata(const Model *model);

/* Adds a tensor, unless GGUF cannot hold its name, rank or type. */
bool unchanged_add_tensor(Export *export, ExportTensor tensor, size_t max_name, GError **error);
