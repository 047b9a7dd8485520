/* GGUF's general.* keys that come from a model's name and its generation_config.json. */
#pragma once

#include "export/export.h"

/* Reads a name in the hub's style, such as Mistral-7B-Instruct-v0.3, by GGUF's naming convention,
 * and sets general.basename, finetune and version. A name in another style sets nothing. */
void model_name_export(const char *name, GgufMetadata *metadata);

/* The version in such a name, as a new string; NULL if it has none. */
char *model_name_version(const char *name);

/* The name as a title, in a new string: spaces for hyphens, and a capital for each word that had
 * none. */
char *model_name_title(const char *name);

/* Sets general.sampling.*, which are llama.cpp's defaults for the model. */
bool sampling_export(Export *export, GError **error);
