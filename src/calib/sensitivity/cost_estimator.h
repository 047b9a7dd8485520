/* Turns curvature into costs: encodes each sample in every type that its tensor could have. */
#pragma once

#include "calib/sensitivity/fisher.h"
#include "eval/measurements.h"

typedef struct Pricing Pricing;

/* Reads every weight, and refuses any that is not finite. The arguments must outlive the result. */
Pricing *pricing_new(const Export *export, const Target *target, const Runtime *runtime,
                     GError **error);
void pricing_free(Pricing *pricing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pricing, pricing_free)

/* A CurvatureSink, for samples of the same model in any export. */
bool pricing_add(void *pricing, const Curvature *samples, size_t count, GError **error);

/* Last: a tensor that never ran gets the blocks' mean cost for its relative error. */
bool pricing_finish(Pricing *pricing, GError **error);

/* For each slot in turn, a cost for each tensor; NAN where the type cannot hold it. */
const float *pricing_costs(const Pricing *pricing);
/* It rounds with the importance that the samples brought. */
Encoder *pricing_encoder(const Pricing *pricing);
