/* Takes whole blocks out of a GGUF export. */
#pragma once

#include "export/export.h"

/* In both, `pruned` holds numbers of blocks as unsigned, in rising order and each once. */

/* Renumbers the other blocks, and mends the settings that count them. Tensors keep their source's
 * names. Warns of a number that no block has, and refuses a choice that llama.cpp could not run. */
bool prune_export(Export *export, const GArray *pruned, GError **error);

/* What a GGUF name becomes, as a new string; NULL for one in a block that goes. */
char *prune_name(const char *name, const GArray *pruned);
