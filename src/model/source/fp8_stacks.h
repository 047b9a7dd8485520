/* Fused experts in FP8, [experts, outputs, inputs], with a scale for each block of each expert.
 * Plain matrices of that kind are layers of compressed-tensors. */
#pragma once

#include "model/model.h"

/* Moves each such stack and its scales from the table to the model, as one tensor. */
bool fp8_stacks_add(Model *model, PartTable *table, GError **error);
