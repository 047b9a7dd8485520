/* Finds a few readable patterns for a set of tensors: thirty of one role become one pattern.
 *
 * It is a greedy set cover. The first wanted tensor that is not yet matched is the seed. Of the
 * groups of names that start as the seed's does, the one with the most wanted tensors and none that
 * is not allowed becomes the next pattern. */
#pragma once

#include "plan/catalog.h"
#include "plan/tensor_tree.h"

/* New patterns that together match every wanted tensor, and only tensors that are allowed. Every
 * wanted tensor must be allowed. `wanted` is cleared on the way. */
GPtrArray *infer_patterns(const Catalog *catalog, const TensorTree *tree, bool *wanted,
                          const bool *allowed);
