/* The descriptions that users write, in $XDG_CONFIG_HOME/quantplan/architectures. A model takes its
 * own when it opens, so one run never sees two states of the file. */
#pragma once

#include "model/model.h"

/* Where the description of a model_type is looked for, as a new string. */
char *user_description_path(const char *model_type);

/* Sets model->description, if the user has one for the model: by its model_type, or for a GGUF by
 * an architecture that no built-in description has. Fails if that description is not valid. */
bool user_description_find(Model *model, GError **error);

/* llama.cpp has one way to run each architecture, so a built-in one's runtime is the one that
 * calibration uses. Another would be ignored without a word. */
bool user_description_check_runtime(const char *path, const json_t *description, GError **error);

/* Adds to a message that the model's description is the user's, if it is, since the mistake may
 * lie there. Always false. */
bool user_description_cite(const Model *model, GError **error);
