/* A GGUF source holds its tokenizer, templates and sampling settings in keys, which must follow an
 * adapter's files and its number of tokens. */
#pragma once

#include "model/model.h"

/* Rewrites the keys from the files that adapters have brought, for an embedding of `rows`. */
bool gguf_tokenizer_update(Model *model, uint64_t rows, GError **error);
