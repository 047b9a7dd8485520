/* Sequential error feedback: each matrix, in the order that the model computes, is moved to make up
 * for the errors before it, and then rounded with feedback. `best` does so under a guide, and `qat`
 * also trains each block afterwards. */
#pragma once

#include "calib/calibration.h"
#include "methods/refinement.h"

/* Reserves room in the notebook for the codes of every tensor that the search will round. */
void gptq_reserve(Refinement *refinement);

bool gptq_search(const Refinement *refinement, const Calibration *calibration, GPtrArray *warnings,
                 GError **error);
