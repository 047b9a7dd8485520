/* Where mlx-lm and AWQ's readers want a model's tensors otherwise than transformers stores them, as
 * data/mlx.json and data/awq.json say. Exports apply the differences, and sources undo them. */
#pragma once

#include "model/model.h"

/* The entry of a table in one of those files for the model's type, or NULL. */
const json_t *dialect_entry(const json_t *knowledge, const char *table, const Model *model);

/* Whether the name ends in one of the strings of an entry's list. */
bool dialect_lists(const json_t *entry, const char *list, const char *name);

/* If the tensor follows a scaled activation, a new string: the name of the scales. Else NULL. */
char *dialect_activation_scales(const json_t *entry, const char *name);

/* For a model whose tensors have all been added: gives it transformers' names and weights. */
void dialects_undo(Model *model);
