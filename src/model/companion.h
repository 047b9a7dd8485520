/* The small files beside a model's weights, such as config.json, vocabularies and indexes. An
 * adapter may replace them, and a model on the hub downloads each when it is first read. */
#pragma once

#include "base/json_scan.h"
#include "model/model.h"

/* The names of the companion files, and of their subfolders: what is fetched from the hub and never
 * overwritten. They must cover data/model_files.json, which says what an output gets.
 * sentence-transformers names its modules' folders NUMBER_Class, unlike an output such as 4_bit. */
#define COMPANION_FILES                                                                            \
    "^(?i:(MODEL_|THIRD_PARTY_)?(LICEN[CS]E|NOTICE|USE_POLICY|COPYING))|^tokenizer\\.model\\.|"    \
    "\\.(json|txt|model|jinja|py|tiktoken|tokenizer|spm|bpe|codes|vocab)$"
#define COMPANION_FOLDERS "^(additional_chat_templates|custom_generate|\\d+_[A-Z]\\w*)$"

/* The "names" or the "patterns" of a group of files in data/model_files.json, with those of the
 * groups that it includes, as a new list. A pattern is a regular expression for a whole name. */
json_t *companion_group(const char *group, const char *list);
/* Whether a name, relative to a model's folder, is in such a group. */
bool companion_in_group(const char *name, const char *group);

/* Reads a file by its path. A missing one is no error, and gives NULL. A UTF-8 byte order mark is
 * dropped, and a NUL follows the data. */
bool companion_read(const char *path, GBytes **contents, GError **error);

/* The same for a folder's file that holds a JSON object. `hub` may be NULL. */
bool companion_read_json(const struct HubRepository *hub, const char *folder, const char *name,
                         json_t **document, GError **error);
