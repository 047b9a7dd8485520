/* transformers renames modules as it loads a checkpoint, and PEFT saves the new names. Either name
 * of a tensor comes to one canonical name here, by the rules in data/lora_modules.json. */
#pragma once

#include "model/model.h"

typedef struct CanonicalNames CanonicalNames;

/* `wrappers` are the prefixes that transformers' classes add, and must outlive the result. */
CanonicalNames *canonical_names_new(const Model *model, const json_t *wrappers);
void canonical_names_free(CanonicalNames *names);

/* A new string. */
char *canonical_name(const CanonicalNames *names, const char *name);

/* For a canonical name whose tensor transformers cuts into equal runs of rows: a new array with the
 * name of each. NULL for any other. */
GStrv canonical_chunks(const CanonicalNames *names, const char *canonical);
