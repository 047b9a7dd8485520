/* The tokenizer, chat templates and generation settings that an adapter was trained with, which
 * take the place of the model's. */
#pragma once

#include "model/model.h"

/* Takes them from the adapter's folder. `rows` are the merged embedding's, or 0 if none is known.
 */
bool tokenizer_files_take(Model *model, const char *folder, uint64_t rows, GError **error);

/* Whether an adapter has brought the model a whole vocabulary. */
bool tokenizer_files_have_vocabulary(const Model *model);

/* The text of a special token such as "eos_token" in tokenizer_config.json, or NULL. */
const char *tokenizer_files_special(const json_t *tokenizer_config, const char *key);
