/* Turns curvature into costs: encodes each sample in every type that its tensor could have. */
#pragma once

#include "calib/sensitivity/fisher.h"
#include "encode/encoder.h"
#include "encode/type_slot.h"

typedef struct CostEstimator CostEstimator;

/* Reads every weight, and refuses any that is not finite. The arguments must outlive the result. */
CostEstimator *cost_estimator_new(const Export *export, const FormatTarget *target,
                                  const Runtime *runtime, GError **error);
void cost_estimator_free(CostEstimator *estimator);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CostEstimator, cost_estimator_free)

/* A FisherSink, for samples of the same model in any export. */
bool cost_estimator_add(void *estimator, const FisherDiagonal *samples, size_t count,
                        GError **error);

/* Last: a tensor that never ran gets the blocks' mean cost for its relative error. */
bool cost_estimator_finish(CostEstimator *estimator, GError **error);

/* For each slot in turn, a cost for each tensor; NAN where the type cannot hold it. */
const float *cost_estimator_costs(const CostEstimator *estimator);
/* It rounds with the importance that the samples brought. */
Encoder *cost_estimator_encoder(const CostEstimator *estimator);
