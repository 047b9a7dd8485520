/* sentence-transformers' Dense modules, which project a pooled embedding. llama.cpp applies two
 * after EmbeddingGemma, with no bias or activation: e' = dense_3 dense_2 e. */
#pragma once

#include "export/gguf/architecture.h"

enum { MAX_DENSE_MODULES = 2 };

/* Adds the matrices and their keys. `folders` are the modules', within the model's. */
bool dense_modules_export(Export *export, const Architecture *architecture,
                          const char *const *folders, size_t count, GError **error);
