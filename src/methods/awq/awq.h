/* Activation-aware weight quantization. Channels with large activations are scaled up before
 * rounding, the scales are folded into whatever makes those channels, and groups are clipped. */
#pragma once

#include "calib/calibration.h"
#include "methods/refinement.h"

typedef struct Awq Awq;

/* Stacks views on the refinement's, which read what the search will write in the notebook. */
Awq *awq_new(Refinement *refinement);
void awq_free(Awq *awq);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Awq, awq_free)

/* What the search costs beyond its one forward pass. */
void awq_add_cost(const Awq *awq, const Sequences *sequences, Forecast *forecast);

bool awq_search(Awq *awq, const Calibration *calibration, GError **error);
