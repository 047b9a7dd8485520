/* The members of a tensor's rule that change what its source holds. They apply in this order:
 * "skipped_rows", "transform", "tiled_rows" or "tiled_columns", "permute", "reshape", and "split"
 * or "split_by_head". They use the selected block's config, which keeps the error if the rule's
 * sizes do not add up to the tensor's. */
#pragma once

#include "export/gguf/architecture.h"

/* The shape that a list of formulas gives. */
Shape shape_of_formulas(JsonSettings *config, const json_t *formulas);

/* Adds the rearranged tensor to the export, or the parts into which it is split. */
bool rearrange_and_add(Export *export, const Architecture *architecture, const json_t *rule,
                       uint32_t block, ExportTensor tensor, GError **error);
