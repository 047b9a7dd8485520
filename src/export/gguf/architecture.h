/* The settings of each block, for an architecture whose blocks differ. While a block is selected,
 * the architecture's config also has that block's own values, so the same formulas and conditions
 * serve every block. */
#pragma once

#include "export/export.h"
#include "model/architecture.h"

#define WHOLE_MODEL UINT32_MAX

/* Comes before the others. It does nothing for a description without "layer_types". */
bool block_settings_find(Architecture *architecture, Export *export, GError **error);

/* With those of a multi-token head. */
uint32_t architecture_block_count(const Architecture *architecture);
void architecture_select_block(const Architecture *architecture, uint32_t block);
/* Selects the first block from `first` on for which a condition holds, and returns it; or else
 * WHOLE_MODEL. */
uint32_t architecture_select_next(const Architecture *architecture, uint32_t first,
                                  const char *condition);

/* For a tensor of the multi-token head's block, a new string: the name that it would have in an
 * ordinary block after the last. Otherwise NULL. */
char *architecture_mtp_name(const Architecture *architecture, const char *name);
