/* llama.cpp has a built-in text splitter for each name of tokenizer.ggml.pre. This finds the one
 * that does what a tokenizer does, from data/pre_tokenizers.json. */
#pragma once

#include "export/settings.h"

/* The steps of one stage of tokenizer.json ("normalizer", "pre_tokenizer", "post_processor" or
 * "decoder"), with sequences flattened, as a new list. */
json_t *tokenizer_steps(JsonSettings *tokenizer, const char *stage);

/* The first step of a stage with this type, or NULL. It is borrowed from the tokenizer. */
const json_t *tokenizer_step(JsonSettings *tokenizer, const char *stage, const char *type);

/* Each returns a static name of llama.cpp's, or NULL. This one goes by the steps in
 * tokenizer.json. */
const char *pre_tokenizer_by_structure(JsonSettings *tokenizer);
/* For a tiktoken vocabulary, whose words are the matches of a regular expression. */
const char *pre_tokenizer_by_pattern(const char *pattern);
/* For a folder with no tokenizer.json. */
const char *pre_tokenizer_by_class(const char *tokenizer_class);

/* How llama.cpp's splitter of that name departs from the original, or NULL. */
const char *pre_tokenizer_caveat(const char *name);
