/* Reads byte-level vocabularies that rank their tokens and list no merges: tiktoken's files, with a
 * token in Base64 and its rank on each line, and Mistral's tekken.json. */
#pragma once

#include "export/gguf/tokenizer/bpe_tables.h"

typedef struct {
    BpeTables *tables;
    bool is_tekken;
    /* What the file leaves to the model's Python code. Each may be NULL. */
    const char *pre_tokenizer;
    json_t *special_tokens; /* their texts, in the order of their ids */
    uint32_t first_special; /* the id of the first */
    json_t *roles;          /* defaults for tokenizer_config.json */
} TiktokenVocabulary;

/* Whether the file starts as tiktoken's do; tokenizer.model may be that or SentencePiece's. */
bool tiktoken_is_file(GBytes *file);

/* From tekken.json or else a tiktoken file. `tables` stays NULL if there is neither. The caller
 * owns the members, also after a failure. */
bool tiktoken_read(const Model *model, TiktokenVocabulary *ranked, GError **error);
