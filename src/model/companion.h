/* Reads the small files that lie beside the weights: settings, vocabularies and indexes. */
#pragma once

#include "base/json_scan.h"

/* The files that may go with a model's weights, and the folders of more: what is fetched from the
 * hub, and never replaced. It takes in data/model_files.json, which says what an output gets.
 * sentence-transformers numbers the folders of its modules and names them by class, unlike a result
 * such as 4_bit. */
#define COMPANION_FILES                                                                            \
    "^(?i:(MODEL_|THIRD_PARTY_)?(LICEN[CS]E|NOTICE|USE_POLICY|COPYING))|^tokenizer\\.model\\.|"    \
    "\\.(json|txt|model|jinja|py|tiktoken|tokenizer|spm|bpe|codes|vocab)$"
#define COMPANION_FOLDERS "^(additional_chat_templates|custom_generate|\\d+_[A-Z]\\w*)$"

/* A missing file is no error: the result is then NULL. A UTF-8 byte order mark is dropped, and a
 * NUL follows the data. */
bool companion_read(const char *path, GBytes **contents, GError **error);

/* Likewise, for a file that holds a JSON object. */
bool companion_read_json(const char *path, json_t **document, GError **error);
