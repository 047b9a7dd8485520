/* Text to run a model on, as sequences of its tokens. */
#pragma once

#include "export/export.h"
#include "nn/runtime.h"

enum { CORPUS_LENGTH = 512, CORPUS_SAMPLES = 64 };
#define CORPUS_BUILT_IN "built-in" /* in place of a file */
#define CORPUS_DEFAULT_NAME "the built-in text"

/* The file that a user's value names, or NULL for the built-in text. */
static inline const char *corpus_path(const char *value)
{
    if (g_strcmp0(value, "-") == 0)
        return "/dev/stdin";
    return g_strcmp0(value, CORPUS_BUILT_IN) == 0 ? NULL : value;
}

/* Up to `max_count` sequences of CORPUS_LENGTH tokens, by the vocabulary and the chat template of a
 * GGUF-side export: the first consecutive ones of a file or a pipe, as llama-imatrix takes them;
 * those of a folder's files in turn; or those of the text under data/ if `path` is NULL. See
 * docs/reference/calibration-data.md. A text that holds fewer adds a warning; one that holds none
 * is refused. */
Sequences *corpus_read(const Export *export, const char *path, size_t max_count,
                       GPtrArray *warnings, GError **error);
/* Likewise, where fewer are no cause for a warning. */
Sequences *corpus_read_some(const Export *export, const char *path, size_t max_count,
                            GPtrArray *warnings, GError **error);

/* Adds the tokens of those sequences to a key. They stand for the data, the tokenizer and the chat
 * template at once, whatever the data's name or age. */
bool corpus_add_to_key(GChecksum *key, const Export *export, const char *path, size_t max_count,
                       GError **error);
