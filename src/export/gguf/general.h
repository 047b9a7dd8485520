/* Reads a name in the hub's usual style, such as Mistral-7B-Instruct-v0.3, as GGUF's naming
 * convention does: a base name, a size, a fine-tune and a version. */
#pragma once

#include "container/gguf/metadata.h"

/* Sets general.basename, finetune and version, unless the name is not in that style. */
void model_name_export(const char *name, GgufMetadata *metadata);

/* A new string, or NULL if the name has no version. */
char *model_name_version(const char *name);

/* A new string with spaces for hyphens, and a capital for each word that had none. */
char *model_name_title(const char *name);
