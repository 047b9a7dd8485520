/* Step 2 of sensitivity.h: encodes the rows that fisher.h sampled in every type that their tensor
 * could have, and weighs the squared errors by their curvature. */
#pragma once

#include "calib/calibration.h"
#include "encode/encoder.h"
#include "encode/type_slot.h"

/* All zeros is an empty one. */
typedef struct {
    /* [TYPE_SLOT_COUNT, tensors]: 0 where a type loses nothing, and NAN where it cannot hold the
     * tensor. */
    float *costs;
    /* A copy of the export whose tensors have the importance that the same pass measured, and an
     * encoder for it. The costs are those of this encoder. */
    Export export;
    Encoder *encoder;
} CostEstimate;

/* `export` is of the calibration's model in any format, and must outlive the estimate. It reads
 * every weight, and refuses any that is not finite. */
bool cost_estimate(CostEstimate *estimate, const Calibration *calibration, const Export *export,
                   const FormatTarget *target, GError **error);
void cost_estimate_clear(CostEstimate *estimate);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CostEstimate, cost_estimate_clear)

static inline float *cost_estimate_at(const CostEstimate *estimate, size_t tensor, TypeSlot slot)
{
    return &estimate->costs[slot * estimate->export.tensor_count + tensor];
}
