/* The names and layouts in which mlx-lm and AutoAWQ depart from transformers, as data/mlx.json and
 * data/awq.json describe them. Exports apply these dialects, and sources undo them. */
#pragma once

#include "model/model.h"

/* In the name of an expert, before its number. */
#define DIALECT_EXPERTS ".experts."

/* What replaces ".experts.NUMBER." in mlx-lm's name for a stack of experts. `mlx` is mlx.json. */
const char *dialect_stack_word(const json_t *mlx, const Model *model);

/* Whether a list in one of those files has the model's type. */
bool dialect_names_model(const json_t *data, const char *list, const Model *model);

/* The entry of a table in one of those files for the model's type, or NULL. */
const json_t *dialect_entry(const json_t *data, const char *table, const Model *model);

/* Whether the name ends in one of the strings of an entry's list. */
bool dialect_lists(const json_t *entry, const char *list, const char *name);

/* For a layer whose input AutoAWQ divides by scales, the name of those scales as a new string;
 * otherwise NULL. */
char *dialect_activation_scales(const json_t *entry, const char *name);

/* Gives a model transformers' names and weights, once all its tensors have been added. */
bool dialects_undo(Model *model, GError **error);
