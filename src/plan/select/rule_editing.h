/* Turns an edit of some tensors into a plan's exclusions and rules. No other tensor changes, the
 * lists stay short, and patterns that the user wrote are kept while they still hold. */
#pragma once

#include "plan/catalog.h"
#include "plan/plan.h"
#include "plan/tensor_tree.h"

/* `selected` has an entry for each tensor. Those that are never quantized are passed over, and
 * those that are fused with a selected one go with it. */
void rules_exclude(Plan *plan, const Catalog *catalog, const TensorTree *tree, const bool *selected,
                   bool excluded);

/* A NULL type hands the tensors back to the preset and the mixed ratio. */
void rules_set_type(Plan *plan, const Catalog *catalog, const TensorTree *tree,
                    const bool *selected, const Type *type);
