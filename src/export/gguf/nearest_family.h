/* What is said of a folder whose model_type has no description. */
#pragma once

#include "model/model.h"

/* In that message, what comes between the cause and the way round. A terminal breaks the line
 * there. */
#define NEAREST_FAMILY_BREAK "; instead, "

/* A new message that names the built-in family nearest to the model, and the way round. The
 * planner's starts with the cause, since its line is short. */
char *nearest_family_message(const Model *model, bool in_planner);
