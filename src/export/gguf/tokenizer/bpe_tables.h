/* Reads a tokenizer's tokens, with their merges or scores, from tokenizer.json or from vocab.json
 * and merges.txt.
 *
 * These two tables are nearly all of a file of up to tens of megabytes, and building Jansson's tree
 * of them would take most of the time that opening a model does. So they are scanned, and only the
 * rest of the file becomes a tree. */
#pragma once

#include "export/settings.h"

typedef struct {
    GgufString text;
    uint32_t id;
    float score; /* in a unigram model */
} BpeToken;

/* "left right" as GGUF has it. */
typedef struct {
    GgufString text;
    size_t left_length;
} BpeMerge;

typedef struct {
    char *path;
    GArray *tokens;     /* of BpeToken */
    GArray *merges;     /* of BpeMerge, by rank */
    bool scored;        /* the tokens are a unigram model's */
    JsonSettings *rest; /* the rest of tokenizer.json; NULL for any other file */

    GStringChunk *texts;
} BpeTables;

/* Empty tables, for the model's file of that name. */
BpeTables *bpe_tables_new(const Model *model, const char *name);
/* A copy that lasts as long as the tables. A NUL follows it. */
GgufString bpe_tables_keep(BpeTables *tables, const char *text, size_t length);

/* Reads tokenizer.json, or with `legacy` vocab.json and merges.txt. A missing file is no error, and
 * gives NULL. */
bool bpe_tables_read(const Model *model, bool legacy, BpeTables **result, GError **error);
void bpe_tables_free(BpeTables *tables);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BpeTables, bpe_tables_free)
