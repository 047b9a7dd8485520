/* Writes a folder's tokenizer as GGUF's tokenizer.* keys. */
#pragma once

#include "export/gguf/tokenizer/vocabulary.h"

/* Sets every key, and returns the vocabulary that it read. It needs no tensors. */
Vocabulary *export_tokenizer(Export *export, const Architecture *architecture, GError **error);

/* The steps of export_tokenizer that after_lora.c needs too. */

/* Sets tokenizer.ggml.tokens and token_type; or scores. */
void tokenizer_set_tokens(GgufMetadata *metadata, const Vocabulary *vocabulary);
void tokenizer_set_scores(GgufMetadata *metadata, const Vocabulary *vocabulary);

/* Sets the tokens that begin, end and pad a text, the stop tokens and the chat templates. It sets
 * general.name too, from which llama.cpp infers how special tokens treat white space. */
bool special_tokens_export(Export *export, const Vocabulary *vocabulary, JsonSettings *model_config,
                           GError **error);
/* The step of that for the tokens that end generation or are suppressed. `named_eos` is the
 * tokenizer's own EOS, which may have lost the EOS key to a token that is appended to every
 * text. */
bool stop_tokens_export(Export *export, const Vocabulary *vocabulary, int64_t named_eos,
                        GError **error);
