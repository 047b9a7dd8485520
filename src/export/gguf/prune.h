/* Takes whole blocks out of a GGUF export. */
#pragma once

#include "export/export.h"

/* For both functions, `pruned` is a sorted array of distinct unsigned block numbers. */

/* Renumbers the remaining blocks, and updates the keys that count them. Tensors keep their source
 * names. Warns of a number that no block has, and refuses a choice that llama.cpp could not run. */
bool prune_export(Export *export, const GArray *pruned, GError **error);

/* A GGUF name after pruning, as a new string; NULL for a name in a pruned block. */
char *prune_name(const char *name, const GArray *pruned);
