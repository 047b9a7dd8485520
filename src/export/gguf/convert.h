/* The three kinds of source. Each function fills in an export that has only its model. */
#pragma once

#include "export/gguf/tokenizer/vocabulary.h"

/* A Hugging Face folder, or the demo. */
bool export_from_folder(Export *export, GError **error);
/* A step of that: sets every tokenizer.* key, and needs no tensors. */
Vocabulary *export_tokenizer(Export *export, const Architecture *architecture, GError **error);
/* A GGUF file of any architecture. */
bool export_from_gguf(Export *export, GError **error);
/* Tensors with nothing to say what model they make. */
bool export_from_bare_tensors(Export *export, GError **error);
