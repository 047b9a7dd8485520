/* A folder's tokens as llama.cpp wants them: one for each row of the embedding, with the merges or
 * scores that rank them. */
#pragma once

#include "export/export.h"
#include "export/gguf/architecture.h"
#include "export/gguf/tokenizer/bpe_tables.h"
#include "export/gguf/tokenizer/character_map.h"
#include "export/gguf/tokenizer/sentencepiece.h"

typedef enum {
    VOCABULARY_SENTENCEPIECE, /* BPE on characters, with bytes to fall back on */
    VOCABULARY_BYTE_LEVEL,
    VOCABULARY_WORDPIECE,
    VOCABULARY_UNIGRAM,
} VocabularyKind;

typedef struct {
    Token *tokens; /* by id */
    uint32_t count;
    VocabularyKind kind;
    /* llama.cpp's name for a tokenizer that has SentencePiece's pieces but ranks merges, as Gemma
     * 4's does; otherwise NULL. */
    const char *merging_kind;
    const char *pre_tokenizer; /* NULL when llama.cpp has none that matches */
    const char *class;         /* the tokenizer_class that transformers goes by, or "" */
    bool adds_space_prefix;
    bool prefixes_only_start; /* the space is not added after special tokens too */
    /* Whether some added tokens swallow the white space before or after them. */
    bool strips_before;
    bool strips_after;
    bool lowercases, strips_accents; /* for WordPiece */
    bool merges_spaces;              /* for a unigram model, as is the next */
    GgufString character_map;        /* or empty */

    JsonSettings *config;  /* tokenizer_config.json */
    JsonSettings *details; /* tokenizer.json without its tables, or NULL */

    /* What the tokens' texts point into, and an index of them. */
    BpeTables *tables;
    SentencePiece *sentencepiece;
    GStringChunk *texts;
    GHashTable *by_text;
} Vocabulary;

/* Whether the pieces are SentencePiece's, with U+2581 for a space and a score each. */
static inline bool vocabulary_marks_spaces(const Vocabulary *vocabulary)
{
    return vocabulary->kind == VOCABULARY_SENTENCEPIECE || vocabulary->kind == VOCABULARY_UNIGRAM;
}

Vocabulary *vocabulary_read(const Model *model, const Architecture *architecture,
                            GPtrArray *warnings, GError **error);
void vocabulary_free(Vocabulary *vocabulary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vocabulary, vocabulary_free)

enum { NO_TOKEN = -1 };
/* A token's id, or NO_TOKEN. */
int64_t vocabulary_find(const Vocabulary *vocabulary, const char *text);

/* For building one: a vocabulary with room for `rows` tokens, and with the model's
 * tokenizer_config.json. */
Vocabulary *vocabulary_new(const Model *model, uint32_t rows, GError **error);
/* The unused token "[PAD<id>]", for a row of the embedding that has no token. */
Token vocabulary_padding(Vocabulary *vocabulary, uint32_t id);

/* The score that llama.cpp's converter gives the tokens that no merge makes. */
#define ADDED_SCORE (-1000.0F)

typedef struct {
    Vocabulary *vocabulary;
    const Model *model;
    const Architecture *architecture;
    GPtrArray *warnings;
    uint32_t rows;
} VocabularyReader;

/* Stores a token, and refuses an id that the embedding has no row for. `path` is the file that gave
 * it. */
bool vocabulary_put(const VocabularyReader *reader, const char *path, uint64_t id, Token token,
                    GError **error);

/* A copy that lasts as long as the vocabulary. */
GgufString vocabulary_keep_text(Vocabulary *vocabulary, const char *text, size_t length);

/* For a tiktoken vocabulary, before its added tokens: stores control tokens from the id `first` on.
 * They are `texts`, or if that is NULL those that tokenizer_config.json names without ids. */
bool vocabulary_put_special(const VocabularyReader *reader, const json_t *texts, uint32_t first,
                            GError **error);

/* Stores the added tokens, from whichever files list them. */
bool vocabulary_read_added(const VocabularyReader *reader, GError **error);

/* WordPiece: its kind and normalizer; the tokens of vocab.txt; and a token's spelling in GGUF. */
void wordpiece_read_settings(Vocabulary *vocabulary);
bool wordpiece_read_lines(const VocabularyReader *reader, GBytes *file, GError **error);
void wordpiece_respell(Vocabulary *vocabulary, Token *token);

/* A unigram model: the rest of tokenizer.json, once its tokens are stored; or all of
 * SentencePiece's file, by its entry in data/tokenizers.json. */
bool unigram_read_settings(const VocabularyReader *reader, GError **error);
bool unigram_read_file(const VocabularyReader *reader, GBytes *file, const json_t *layout,
                       GError **error);
/* Whether a step of tokenizer.json turns a run of spaces into one. */
bool unigram_merges_spaces(const json_t *step);
