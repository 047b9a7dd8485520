/* An adapter's settings, from adapter_config.json or from the metadata that diffusers writes. */
#pragma once

#include "model/lora/adapter.h"

typedef struct LoraConfig LoraConfig;

/* Refuses the settings under which B A is not the whole change, such as PiSSA's initialization. */
LoraConfig *lora_config_read(Model *model, const LoraAdapter *adapter, GError **error);
void lora_config_free(LoraConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoraConfig, lora_config_free)

/* The scale of a module's B A: alpha / rank, or alpha / sqrt(rank) with rsLoRA (Kalajdzievski
 * 2023). A module's own alpha key wins over the settings. If neither has one, the scale is 1 and
 * `assumed` is set. */
bool lora_config_scale(const LoraConfig *config, const LoraModule *module, uint64_t rank,
                       double *scale, bool *assumed, GError **error);

/* A setting of the whole adapter, or NULL. */
const json_t *lora_config_get(const LoraConfig *config, const char *key);
/* Whether the settings come from a file beside the adapter, as in PEFT's folder. */
bool lora_config_is_file(const LoraConfig *config);

/* The list of the tokens whose rows a module's KEY_TOKENS holds, or NULL. */
const json_t *lora_config_token_indices(const LoraConfig *config, const LoraModule *module);

/* Whether a setting of the whole adapter is true. */
bool lora_config_flag(const LoraConfig *config, const char *key);

/* Whether modules_to_save lists the module, which PEFT then trained as a copy. Without settings, a
 * module that is only saved is taken to be one. */
bool lora_config_trains_whole(const LoraConfig *config, const LoraModule *module);
