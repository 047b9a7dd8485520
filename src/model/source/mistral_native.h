/* Mistral's own folders, with params.json and consolidated.safetensors. Such a model gets the
 * config, names and order of rows that transformers gives it, by the rules in
 * data/mistral_native.json, so that nothing after the source tells the two apart. */
#pragma once

#include "model/model.h"

/* Reads params.json if the tensors have Mistral's names. `params` is NULL for any other model. */
bool mistral_native_find(const Model *model, const char *folder, const PartTable *table,
                         json_t **params, GError **error);

/* Gives the model its config and its tensors. Refuses a setting that has no translation. */
bool mistral_native_open(Model *model, const char *folder, const json_t *params,
                         const PartTable *table, GError **error);
