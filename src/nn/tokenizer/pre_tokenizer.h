/* Cuts text into the words that byte-level BPE merges within, as data/pre_tokenizers.json says. */
#pragma once

#include "base/status.h"
#include "container/gguf/metadata.h"

/* What stands in for a pre-tokenizer that is not described. */
#define SPLITTER_USUAL "gpt-2"

typedef struct {
    GPtrArray *steps;    /* of GRegex: each cuts the words of the one before it */
    bool ignores_merges; /* a word that is a token needs no merging */
} Splitter;

/* False, with nothing to clear, if the name is not described. */
bool splitter_init(Splitter *splitter, const char *name);
void splitter_clear(Splitter *splitter);

/* Whether models with this pre-tokenizer take BOS, where their GGUF does not say. */
bool splitter_adds_bos(const char *name);

typedef void WordTask(void *context, GgufString word);
bool splitter_run(const Splitter *splitter, GgufString text, WordTask *take, void *context,
                  GError **error);
