/* Merges a LoRA into a model's views, so that its weights are merged as they are read. */
#pragma once

#include "model/model.h"

/* `path` is a safetensors file, or a PEFT adapter's folder. Its files join the model's inputs, and
 * keys that match no layer its warnings. A LoRA that matches none is an error. Pointers to the
 * model's tensors become invalid, and after a failure the model is fit only to be freed. */
bool lora_merge(Model *model, const char *path, double strength, GError **error);

/* Warns of a model that is itself a LoRA's file, which its user has mistaken for the base. */
void lora_warn_if_source(Model *model);
