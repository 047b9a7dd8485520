/* Tells a model's own files from whatever else lies in its folder, by the names in
 * data/model_files.json and by what the model's settings and code refer to.
 *
 * Each list is a new array of names relative to the folder. It is empty if there is no folder. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The tokenizer, templates, generation and processor settings, sentence-transformers modules, and
 * the Python files that auto_map names, with their imports and vocabularies. */
GPtrArray *model_files_companions(const char *folder);
GPtrArray *model_files_licences(const char *folder);
/* The weights of any framework or adapter, with their indexes. */
GPtrArray *model_files_weights(const char *folder);
/* config.json, and the settings of an adapter or a quantizer. */
GPtrArray *model_files_settings(const char *folder);

/* Whether a file of that name could be among the companions or the licences, for one that is not at
 * hand. */
bool model_files_may_include(const char *name);
