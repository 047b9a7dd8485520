/* Builds the table of an export's tensors, with what data/roles.json knows of GGUF's names. */
#pragma once

#include "export/export.h"

#define GGUF_BLOCK "blk."
#define GGUF_EMBEDDING "token_embd.weight"
#define GGUF_OUTPUT "output.weight"

/* What follows the number of the name's block, or NULL outside the blocks. */
const char *gguf_split_block_name(const char *name, uint64_t *block);

void export_add_tensor(Export *export, ExportTensor tensor);

/* Makes the export the owner of a name or a view, and returns it. */
void *export_keep(Export *export, void *allocation);

/* Why no tensor of this type and shape is quantized, whatever its role; or NULL. */
const char *export_unquantizable_reason(const char *name, const View *view);

/* For tensors with llama.cpp's names: sorts them into the model's own order, marks a tied
 * embedding, and fixes those that are never quantized at `fixed_type`, or at their own if that is
 * NULL. */
void tensor_table_finish(Export *export, const Type *fixed_type);
