/* What the preview may read of a model that is still on the hub: a sixteenth of each tensor and of
 * the whole, with a little more for small ones. Its caller locks. */
#pragma once

#include "export/export.h"

typedef struct Ration Ration;

/* Freed with g_free. */
Ration *ration_new(const Export *export);

/* What is left for a tensor. */
InputTerms ration_left(const Ration *ration, size_t tensor);
/* Accounts for a task that began with `given` and ended with `left`. */
void ration_spend(Ration *ration, size_t tensor, InputTerms given, InputTerms left);
