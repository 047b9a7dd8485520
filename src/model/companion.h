/* Reads the small files that lie beside the weights: settings, vocabularies and indexes. */
#pragma once

#include "format/json_scan.h"

/* The files that go with a model's weights, and the folders of more. sentence-transformers numbers
 * those of its further modules and names them by class, unlike a result such as 4_bit. */
#define COMPANION_FILES                                                                            \
    "^(LICEN[CS]E|NOTICE|USE_POLICY)|\\.(json|txt|model|jinja|py|tiktoken|spm|bpe|codes|vocab)$"
#define COMPANION_FOLDERS "^(additional_chat_templates|\\d+_[A-Z]\\w*)$"

/* A missing file is no error: the result is then NULL. A UTF-8 byte order mark is dropped, and a
 * NUL follows the data. */
bool companion_read(const char *path, GBytes **contents, GError **error);

/* Likewise, for a file that holds a JSON object. */
bool companion_read_json(const char *path, json_t **document, GError **error);
