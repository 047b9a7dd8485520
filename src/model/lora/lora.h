/* Merges a LoRA (Hu et al. 2021) into a model's views, so that the weights are merged as they are
 * read. adapter.h reads its keys, targets.h finds their tensors, changes.h checks each key against
 * its tensor, and merged.h has the arithmetic. */
#pragma once

#include "model/model.h"

#define LORA_CONFIG_FILE "adapter_config.json"
#define LORA_WEIGHTS_STEM "adapter_model"

typedef struct {
    char *name; /* as the user gave it */
    char *path; /* on this machine: a safetensors file, or a PEFT adapter's folder */
    double strength;
    bool strength_stated;
    bool in_model_folder; /* set by lora_merge_in_folder */
} LoraRequest;

/* Merges every key, or fails. The adapter's files join the model's inputs, and its tokenizer,
 * templates and generation settings replace the model's; a GGUF source then needs
 * export_gguf_follow_lora. Pointers to the model's tensors become invalid, and after a failure the
 * model can only be freed. */
bool lora_merge(Model *model, const LoraRequest *request, GError **error);

/* Merges the adapter in the model's own folder, if any, as transformers does on loading the folder.
 * If that adapter is among the requests, it is only marked there, for the caller to merge. */
bool lora_merge_in_folder(Model *model, LoraRequest *requests, size_t count, GError **error);

/* Fails for a folder that has an adapter and no model, giving the command that merges it. `hub` may
 * be NULL, and `name` is the folder as the user gave it. */
bool lora_refuse_as_model(const struct HubRepository *hub, const char *folder, const char *name,
                          GError **error);

/* Warns if the model is itself a LoRA's file, which its user has mistaken for the base model. */
void lora_warn_if_source(Model *model);
