/* The steps of converting a Hugging Face folder that follow its architecture's description, in the
 * order in which they run. */
#pragma once

#include "export/gguf/task.h"

/* Sets the keys that the description's "metadata" takes from config.json, and applies its "limits":
 * the settings that llama.cpp cannot honour. */
bool hyperparameters_export(Export *export, const Architecture *architecture, GError **error);

/* Adds the tensors under llama.cpp's names. Their shapes confirm the sizes in config.json. */
bool tensor_map_export(Export *export, const Architecture *architecture, const ModelTask *task,
                       GError **error);

/* Applies the rules alone, for a description of part of a model. Sets the flag in `claimed` of each
 * of the model's tensors that it uses. */
bool tensor_map_apply(Export *export, const Architecture *architecture, bool *claimed,
                      GError **error);

/* Sets RoPE's keys, and adds its generated tensors. */
bool rope_export(Export *export, const Architecture *architecture, GError **error);

/* The name of a weight that config.json calls for and the model lacks, as a new string. NULL if
 * there is none, or the architecture is not known. Experts are not looked for. */
char *tensor_map_find_missing(const Model *model, bool needs_output);

/* Cuts the embedding and the output layer to this many rows. */
void tensor_map_cut_vocabulary(Export *export, uint64_t tokens);
