/* The format and the preset that a plan comes to for a model. What a plan leaves unstated follows
 * from the rest, and what cannot be had becomes the nearest thing that can. */
#pragma once

#include "plan/plan.h"

typedef struct {
    const Format *format;
    const Preset *preset;
} Aim;

/* `warnings` may be NULL. */
Aim aim_of(const Plan *plan, const Model *model, GPtrArray *warnings);

/* Gives a type to a plan that asks for nothing, if the default GGUF would not suit the model. */
void aim_suit(Plan *plan, const Model *model);

/* The type itself if the format holds it, else the format's type of that width, or NULL. */
const Type *aim_nearest_type(const Format *format, const Type *type);

/* Whether the plan's output is one file rather than a folder. */
bool aim_is_one_file(const Plan *plan, const Model *model, const Format *format);

/* Whether the path ends in the suffix, in any letter case. NULL does not. */
bool aim_is_named(const char *path, const char *suffix);
