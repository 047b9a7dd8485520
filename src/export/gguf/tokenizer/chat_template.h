/* Finds a folder's chat templates as transformers does, and sets their keys. */
#pragma once

#include "export/export.h"
#include "export/settings.h"

#define GGUF_CHAT_TEMPLATE "tokenizer.chat_template"

/* `variables` is NULL, or an object of the variables to which llama.cpp would give other values
 * than transformers does. A template that uses one is made to set it first. */
bool chat_template_export(Export *export, JsonSettings *tokenizer_config, json_t *variables,
                          GError **error);

/* Sets one template, and lists its name unless that is "default". */
void chat_template_set(GgufMetadata *metadata, const char *name, const char *text);
