/* Finds a folder's chat templates as transformers does, and sets their keys. */
#pragma once

#include "export/export.h"
#include "export/settings.h"

#define GGUF_CHAT_TEMPLATE "tokenizer.chat_template"

/* `variables` is NULL, or an object of those that llama.cpp would give another value than
 * transformers does. A template that uses one then sets it itself. */
bool chat_template_export(Export *export, JsonSettings *tokenizer_config, json_t *variables,
                          GError **error);

/* Sets one template, and lists its name unless that is "default". */
void chat_template_set(GgufMetadata *metadata, const char *name, const char *text);
