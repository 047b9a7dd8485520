/* Turns the tensors of a safetensors source into the model's: the parts of each quantized layer
 * become the one weight that they stand for. */
#pragma once

#include "model/model.h"

/* Adds every tensor of the table to the model, and takes quantization out of its config. Refuses
 * codes that no format decodes. */
bool quantized_layers_add_all(Model *model, PartTable *table, GError **error);
