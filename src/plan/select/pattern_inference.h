/* Finds a few readable patterns for a set of tensors: thirty of one role become one pattern. */
#pragma once

#include "plan/catalog.h"
#include "plan/tensor_tree.h"

/* New patterns that together match every wanted tensor, and only tensors that are allowed. Every
 * wanted tensor must be allowed. `wanted` is cleared on the way. */
GPtrArray *cover_tensors(const Catalog *catalog, const Outline *outline, bool *wanted,
                         const bool *allowed);
