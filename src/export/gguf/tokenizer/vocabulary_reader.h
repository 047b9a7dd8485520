/* What the files that read a vocabulary share. */
#pragma once

#include "export/gguf/tokenizer/vocabulary.h"

/* What llama.cpp's own files give the tokens that merging never makes. */
#define ADDED_SCORE (-1000.0F)

typedef struct {
    Vocabulary *vocabulary;
    const Model *model;
    const Architecture *architecture;
    GPtrArray *warnings;
    uint32_t rows;
} VocabularyReader;

/* Refuses an id that the embedding has no row for. `path` is the file that gave it. */
bool vocabulary_put(const VocabularyReader *reader, const char *path, uint64_t id, Token token,
                    GError **error);

/* A copy that lasts as long as the vocabulary. */
GgufString vocabulary_keep_text(Vocabulary *vocabulary, const char *text, size_t length);

/* For a vocabulary of ranks, before its added tokens: control tokens from the id `first` on. They
 * are `texts`, or if that is NULL those that tokenizer_config.json names without giving ids. */
bool vocabulary_put_special(const VocabularyReader *reader, const json_t *texts, uint32_t first,
                            GError **error);

bool vocabulary_read_added(const VocabularyReader *reader, GError **error);
