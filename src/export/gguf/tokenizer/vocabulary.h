/* A folder's tokens as llama.cpp wants them: one for each row of the embedding, with the merges or
 * scores that rank them. */
#pragma once

#include "export/export.h"
#include "export/gguf/tokenizer/bpe_tables.h"
#include "export/gguf/tokenizer/sentencepiece.h"
#include "model/architecture.h"

typedef struct {
    Token *tokens; /* by id */
    uint32_t count;
    bool byte_level; /* byte-level BPE; otherwise SentencePiece */
    /* NULL, or llama.cpp's name for a kind that has SentencePiece's pieces, and ranks merges. */
    const char *merging_kind;
    const char *pre_tokenizer; /* NULL when llama.cpp has none that matches */
    const char *class;         /* the tokenizer_class that transformers goes by, or "" */
    bool adds_space_prefix;
    bool prefixes_only_start; /* and not the text after each special token too */
    /* Whether some added tokens swallow the white space before or after them. */
    bool strips_before;
    bool strips_after;

    JsonSettings *config;  /* tokenizer_config.json */
    JsonSettings *details; /* tokenizer.json without its tables, or NULL */

    /* What the tokens' texts point into, and an index of them. */
    BpeTables *tables;
    SentencePiece *sentencepiece;
    GStringChunk *texts;
    GHashTable *by_text;
} Vocabulary;

Vocabulary *vocabulary_read(const Model *model, const Architecture *architecture,
                            GPtrArray *warnings, GError **error);
void vocabulary_free(Vocabulary *vocabulary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vocabulary, vocabulary_free)

enum { NO_TOKEN = -1 };
/* The id, or NO_TOKEN. */
int64_t vocabulary_find(const Vocabulary *vocabulary, const char *text);

void vocabulary_export(const Vocabulary *vocabulary, Export *export);
/* Comes after the chat templates. */
void vocabulary_export_space_prefix(const Vocabulary *vocabulary, Export *export);
