/* The other names that a LoRA may have for a model's tensors.
 *
 * transformers renames modules as it loads a checkpoint, and PEFT saves the new names; the rules in
 * data/lora_modules.json reduce both to one canonical name. Diffusers has its own names for the
 * layers of a single-file checkpoint, and splits fused ones; data/lora_renames.json has those. */
#pragma once

#include "model/model.h"

typedef struct CanonicalNames CanonicalNames;

/* `wrappers` are the prefixes that transformers' classes add, and must outlive the result. */
CanonicalNames *canonical_names_new(const Model *model, const json_t *wrappers);
void canonical_names_free(CanonicalNames *names);

/* A tensor's canonical name, as a new string. */
char *canonical_name(const CanonicalNames *names, const char *name);

/* For a canonical name whose tensor transformers cuts into equal runs of rows: a new array with the
 * name of each. NULL for any other. */
GStrv canonical_chunks(const CanonicalNames *names, const char *canonical);

typedef struct {
    char *layer; /* the checkpoint's name, with underscores or dots */
    /* If this is not negative, the module is a part of a fused layer that starts after so many
     * square matrices. The part is one more square matrix, unless it runs `to_the_end`. */
    int square;
    bool to_the_end;
    /* An AdaLN modulation of just a shift and a scale has them in the opposite order to
     * diffusers'. */
    bool shift_first;
} DiffusersRename;

/* Every layer that one of diffusers' modules could be, in any family: a new array of
 * DiffusersRename. */
GArray *renames_find(json_t *table, const char *module);
