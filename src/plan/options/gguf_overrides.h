/* What a plan changes in a GGUF export and its importance matrix before any type is chosen:
 * metadata that it overrides, blocks that it prunes, and entries that it leaves out. */
#pragma once

#include "container/imatrix.h"
#include "plan/plan.h"

/* For the table of options. */
char *amend_normalize_blocks(const char *text, GPtrArray *warnings, GError **error);
char *amend_normalize_override(const char *text, GPtrArray *warnings, GError **error);

void amend_metadata(GgufMetadata *metadata, const Plan *plan);
/* Its metadata too. */
bool amend_export(Export *export, const Plan *plan, GError **error);

/* It may leave no entry. */
void amend_imatrix(Imatrix *imatrix, const Plan *plan);
/* The one that plan_imatrix names, amended. */
Imatrix *amend_open_imatrix(const Plan *plan, GPtrArray *warnings, GError **error);
