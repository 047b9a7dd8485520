/* Lists of modules for config.json that hold under whatever names an engine gives them.
 *
 * Engines match such lists against the model that they build, not against the file. Its modules
 * may have gained or lost a prefix, been renamed, or have no tensor at all, as a new head. So
 * beside its exact names, a list has one regular expression for the shortest endings that tell its
 * modules from the others, under the other names in data/module_names.json too. */
#pragma once

#include "formats/format.h"

enum { MODULES_FLOAT = 0 };

typedef struct ModuleNames ModuleNames;

/* `lists` gives the number of each module's list; MODULES_FLOAT is for those that stay float. That
 * list is taken to win over the others. */
ModuleNames *module_names_new(const json_t *config, const HfModule *modules, const unsigned *lists,
                              size_t count);
void module_names_free(ModuleNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ModuleNames, module_names_free)

/* Whether transformers renames the modules of such a model in ways that the lists may miss. */
bool module_names_unknown(const json_t *config);

/* Whether vLLM renames them so that an expression would miss them. It renames exact names too. */
bool module_names_renamed_by_vllm(const json_t *config);
/* Adds to a list of names those that vLLM gives the same modules without renaming the list. */
void module_names_add_vllm_aliases(const json_t *config, json_t *entries);

/* A new array of a list's names. Of a block's experts it has the first, by which vLLM judges all.
 */
json_t *module_names_exact(const ModuleNames *names, unsigned list);
/* A new string that Python's re.match takes, or NULL if there is nothing for it to match. With
 * `only_not_linear`, it matches only what an engine may not build as a Linear: experts, and the
 * output layer. */
char *module_names_expression(const ModuleNames *names, unsigned list, bool only_not_linear);

/* Whether that is the layer over the vocabulary, under a name that vLLM knows. */
bool module_is_output(const char *module);

/* Where the number lies in the name of a layer of a mixture's numbered expert; else NULL. */
const char *module_expert_number(const char *module);

static inline bool module_is_expert(const char *module)
{
    return module_expert_number(module) != NULL;
}
