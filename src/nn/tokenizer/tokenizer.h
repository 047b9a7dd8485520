/* Turns text into a model's tokens, from the vocabulary in a GGUF's metadata:
 *
 *  1. Added tokens, such as <|im_start|>, are found first, whatever is around them. The text
 *     between them is normalized, if the model does that.
 *  2. Byte-level BPE (GPT-2; Radford et al. 2019) cuts the text into words (pre_tokenizer.h), and
 *     spells each byte as a visible character. SentencePiece (Kudo and Richardson 2018) keeps the
 *     text whole, and spells each space as U+2581.
 *  3. Neighbouring symbols are merged (bpe.h). A pair's rank is its place in the list of merges or,
 *     for SentencePiece with scores, minus the score of the merged token.
 *  4. Each symbol that remains is a token. In SentencePiece, an unknown one falls back to the
 *     tokens of its bytes.
 *
 * Encoders have wordpiece.h or unigram.h in the place of steps 2 to 4. */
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

/* Whether texts start with BOS. The tokenizer need not be of a supported kind. */
bool tokenizer_adds_bos(const GgufMetadata *metadata);

/* The token that goes before every text, and the one after it; or -1. */
int64_t tokenizer_first_token(const Tokenizer *tokenizer);
int64_t tokenizer_last_token(const Tokenizer *tokenizer);

/* Appends the text's ids, as uint32_t, with neither of those. The text is valid UTF-8 below 1 GiB.
 * Without `controls`, the spelling of a control token such as <s> is ordinary text. */
bool tokenizer_encode(const Tokenizer *tokenizer, GgufString text, bool controls, GArray *ids,
                      GError **error);
