/* FP8 tensors whose blocks of scales start afresh at each expert or head, which no format's layer
 * describes. */
#pragma once

#include "model/model.h"

/* Moves each such tensor and its scales from the table to the model, as one tensor. */
bool fp8_blocks_add(Model *model, PartTable *table, GError **error);
