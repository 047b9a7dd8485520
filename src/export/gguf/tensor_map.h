/* Gives a Hugging Face model's tensors llama.cpp's names and arrangement, by the rules of its
 * architecture. Every tensor must be accounted for, and have the shape that config.json implies. */
#pragma once

#include "export/gguf/task.h"

bool tensor_map_export(Export *export, const Architecture *architecture, const ModelTask *task,
                       GError **error);

/* The name of a weight that config.json calls for and the model lacks, as a new string. NULL if
 * there is none, or the architecture is not known. Experts are not looked for. */
char *tensor_map_find_missing(const Model *model, bool needs_output);

/* Cuts the embedding and the output layer to this many rows. */
void tensor_map_cut_vocabulary(Export *export, uint64_t tokens);
