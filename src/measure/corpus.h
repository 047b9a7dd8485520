/* Text to run a model on, as sequences of its tokens. */
#pragma once

#include "model/export/export.h"
#include "runtime/runtime.h"

enum { CORPUS_LENGTH = 512, CORPUS_SAMPLES = 64 };
#define CORPUS_DEFAULT_NAME "the built-in text"

/* Up to `most` sequences of CORPUS_LENGTH tokens, by the vocabulary of a GGUF-side export: the
 * first consecutive ones of a file of plain text or JSON Lines, as llama-imatrix takes them, or of
 * the text under data/ if `path` is NULL. A text that holds fewer adds a warning; one that holds
 * none is refused. */
Sequences *corpus_read(const Export *export, const char *path, size_t most, GPtrArray *warnings,
                       GError **error);
/* Likewise, where fewer are no cause for a warning. */
Sequences *corpus_read_some(const Export *export, const char *path, size_t most,
                            GPtrArray *warnings, GError **error);
