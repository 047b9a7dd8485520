/* Where mlx-lm and AWQ's readers want a model's tensors otherwise than transformers stores them, as
 * data/mlx.json and data/awq.json say. Exports apply the differences, and sources undo them. */
#pragma once

#include "model/model.h"

/* In the name of an expert, before its number. */
#define DIALECT_EXPERTS ".experts."

/* What stands for that and the number in mlx-lm's name for a stack of them. `mlx` is mlx.json. */
const char *dialect_stack_word(const json_t *mlx, const Model *model);

/* Whether a list in one of those files has the model's type. */
bool dialect_names_model(const json_t *data, const char *list, const Model *model);

/* The entry of a table in one of those files for the model's type, or NULL. */
const json_t *dialect_entry(const json_t *data, const char *table, const Model *model);

/* Whether the name ends in one of the strings of an entry's list. */
bool dialect_lists(const json_t *entry, const char *list, const char *name);

/* If the tensor follows a scaled activation, a new string: the name of the scales. Else NULL. */
char *dialect_activation_scales(const json_t *entry, const char *name);

/* For a model whose tensors have all been added: gives it transformers' names and weights, and a
 * config with their sizes. */
bool dialects_undo(Model *model, GError **error);
