/* Finds a few readable patterns for a set of tensors: thirty of one role become one pattern. */
#pragma once

#include "plan/catalog.h"
#include "plan/tensor_tree.h"

/* New patterns that together match every wanted tensor, and only tensors that are allowed. Every
 * wanted tensor must be allowed. `wanted` is cleared on the way. */
GPtrArray *infer_patterns(const Catalog *catalog, const TensorTree *tree, bool *wanted,
                          const bool *allowed);
