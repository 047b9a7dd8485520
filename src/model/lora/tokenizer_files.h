/* The tokenizer, chat templates and generation settings that an adapter was trained with, which
 * take the place of the model's. */
#pragma once

#include "model/model.h"

/* Takes those files from the adapter's folder. `rows` is the merged embedding's number of rows, or
 * 0 if that is unknown. */
bool tokenizer_files_take(Model *model, const char *folder, uint64_t rows, GError **error);

/* Whether an adapter has brought the model a whole vocabulary. */
bool tokenizer_files_have_vocabulary(const Model *model);
