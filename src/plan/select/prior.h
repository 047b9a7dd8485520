/* How much a tensor's weight error is likely to matter, by its role and depth, for a model whose
 * sensitivity is not measured. The figures are in data/priors.json. */
#pragma once

#include "export/export.h"

/* A new array with a factor for each tensor's NMSE. */
float *prior_factors(const Export *export);
