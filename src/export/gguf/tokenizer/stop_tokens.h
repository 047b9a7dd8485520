/* The tokens at which generation stops, and those that it must never give. */
#pragma once

#include "export/gguf/tokenizer/vocabulary.h"

/* Comes after the keys of the special tokens. `named_eos` is the tokenizer's own EOS, which may
 * have lost that key to a token that is appended to every text. */
bool stop_tokens_export(Export *export, const Vocabulary *vocabulary, int64_t named_eos,
                        GError **error);
