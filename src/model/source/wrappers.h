/* Takes out of tensors' names what training wrappers put there: torch.compile, DDP, FSDP,
 * activation checkpointing, Lightning and PEFT. */
#pragma once

#include "formats/parts.h"

/* The name without a leading "module." and without the attributes that only wrappers have, such as
 * _orig_mod, as a new string. */
char *name_without_wrappers(const char *name);

/* Renames a checkpoint's tensors. Refuses a PEFT model that was saved with its adapter attached.
 * `config` may be NULL. */
bool wrappers_remove(PartTable *table, const json_t *config, GError **error);

/* TRL's value head and Transformer Engine's state, which no inference engine uses. */
bool name_is_training_state(const char *name);
