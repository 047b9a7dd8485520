/* What the preview may read of a model that is still on the hub: a sixteenth of each tensor and of
 * the whole, with a little more for small ones. Its caller locks. */
#pragma once

#include "export/export.h"

typedef struct DownloadBudget DownloadBudget;

/* Freed with g_free. */
DownloadBudget *download_budget_new(const Export *export);

/* What is left for a tensor. */
InputTerms download_budget_left(const DownloadBudget *budget, size_t tensor);
/* Accounts for a task that began with `given` and ended with `left`. */
void download_budget_spend(DownloadBudget *budget, size_t tensor, InputTerms given,
                           InputTerms left);
