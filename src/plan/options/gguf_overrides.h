/* What a plan changes in a GGUF export and its importance matrix before any type is chosen:
 * metadata that it overrides, blocks that it prunes, and entries that it leaves out. */
#pragma once

#include "container/imatrix.h"
#include "plan/plan.h"

/* For the table of options. */
char *overrides_normalize_blocks(const char *text, GError **error);
char *overrides_normalize_kv(const char *text, GError **error);

void overrides_edit_metadata(GgufMetadata *metadata, const Plan *plan);
/* Overrides the metadata, and prunes. */
bool overrides_edit_export(Export *export, const Plan *plan, GError **error);

/* May leave the matrix with no entry. */
void overrides_edit_imatrix(Imatrix *imatrix, const Plan *plan);
/* Opens the matrix that plan_imatrix names, and edits it so. */
Imatrix *plan_open_imatrix(const Plan *plan, GPtrArray *warnings, GError **error);
