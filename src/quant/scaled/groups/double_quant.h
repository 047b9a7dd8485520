/* Stores the scales and offsets of a run of groups in a byte each, as QuantizedSpan describes. */
#pragma once

#include "quant/scaled/group_spec.h"

/* Chooses the run's floats from the batch's ranges, and narrows the scheme to what its bytes can
 * hold. NF4 and FP4 are left as they are, since their scales are rounded after the search. */
void double_quant_prepare(GroupSpec *spec, GroupBatch *batch, size_t count);

/* Writes run number `run` of the span, and leaves in the batch what a decoder will see. */
void double_quant_store(const GroupSpec *spec, GroupBatch *batch, size_t count, QuantizedSpan *span,
                        size_t run);
