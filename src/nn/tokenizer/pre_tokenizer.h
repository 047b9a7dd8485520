/* Cuts text into the words that byte-level BPE merges within, as data/pre_tokenizers.json says. */
#pragma once

#include "base/status.h"
#include "container/gguf/metadata.h"

/* What stands in for a pre-tokenizer that is not described. */
#define PRE_TOKENIZER_DEFAULT "gpt-2"

typedef struct {
    GPtrArray *steps;    /* of GRegex: each cuts the words of the one before it */
    bool ignores_merges; /* a word that is a token needs no merging */
} PreTokenizer;

/* False, with nothing to clear, if the name is not described. */
bool pre_tokenizer_init(PreTokenizer *pre_tokenizer, const char *name);
void pre_tokenizer_clear(PreTokenizer *pre_tokenizer);

/* Whether models with this pre-tokenizer take BOS, where their GGUF does not say. */
bool pre_tokenizer_adds_bos(const char *name);

typedef void WordTask(void *context, GgufString word);
bool pre_tokenizer_run(const PreTokenizer *pre_tokenizer, GgufString text, WordTask *take,
                       void *context, GError **error);
