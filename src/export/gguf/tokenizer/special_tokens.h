/* Which tokens begin, end and pad a text, how they behave, and the chat templates that use them.
 * This sets general.name too, because llama.cpp reads one of those behaviours from it. */
#pragma once

#include "export/gguf/tokenizer/vocabulary.h"

bool special_tokens_export(Export *export, const Vocabulary *vocabulary, JsonSettings *model_config,
                           GError **error);
