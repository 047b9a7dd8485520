/* Turns text into a model's tokens: byte-level BPE, or SentencePiece with byte fallback. */
#pragma once

#include "export/export.h"

typedef struct Tokenizer Tokenizer;

/* From a GGUF-side export, which must outlive the result. Warns where it cannot split text as the
 * model does. */
Tokenizer *tokenizer_new(const Export *export, GPtrArray *warnings, GError **error);
void tokenizer_free(Tokenizer *tokenizer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tokenizer, tokenizer_free)

/* Whether tokenizer_new would accept the vocabulary, to judge by its keys. */
bool tokenizer_check(const Export *export, GError **error);

/* Whether texts start with BOS. It needs no tokenizer that runs. */
bool tokenizer_adds_bos(const GgufMetadata *metadata);

/* The token that goes before every text, or -1. */
int64_t tokenizer_first_token(const Tokenizer *tokenizer);

/* Appends the text's ids, as uint32_t, with no first token. The text is valid UTF-8 below 1 GiB.
 * Without `controls`, the spelling of a control token such as <s> is ordinary text. */
bool tokenizer_encode(const Tokenizer *tokenizer, GgufString text, bool controls, GArray *ids,
                      GError **error);
