/* The format and the preset that a plan comes to for a model. What a plan leaves unstated follows
 * from the rest, and what cannot be had becomes the nearest thing that can. */
#pragma once

#include "plan/plan.h"

typedef struct {
    const Format *format;
    const Preset *preset;
} ResolvedTarget;

/* `warnings` may be NULL. */
ResolvedTarget resolve_target(const Plan *plan, const Model *model, GPtrArray *warnings);

/* Gives a type to a plan that asks for nothing, if the default GGUF would not suit the model.
 * Returns whether it chose another format because the model does not convert to GGUF. */
bool suit_plan_to_model(Plan *plan, const Model *model);

/* The type itself if the format holds it, else the format's type of that width, or NULL. */
const Type *nearest_held_type(const Format *format, const Type *type);

/* Whether the plan's output is one file rather than a folder. */
bool output_is_one_file(const Plan *plan, const Model *model, const Format *format);

/* Whether the path ends in the suffix, in any letter case. NULL does not. */
bool path_ends_in(const char *path, const char *suffix);

/* GGUF's MXFP4 or NVFP4, for a folder that holds most of its weights in that type; otherwise NULL.
 * That preset copies the codes, and is then the default. A LoRA leaves no codes to copy. */
const Preset *fp4_source_preset(const Model *model);
