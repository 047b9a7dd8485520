/* Narrows the extremes of a group or a tensor to the range that its scheme asks for, in passes
 * over its weights and in fixed memory. */
#pragma once

#include "quant/scaled/histogram.h"

typedef struct RangeFinder RangeFinder;

/* NULL where the extremes are the range, and for `mse` below PER_TENSOR, which the kernels
 * search. */
RangeFinder *range_finder_new(const QuantScheme *scheme);
void range_finder_free(RangeFinder *finder);

/* Begins on `count` weights, at least one. */
void range_finder_start(RangeFinder *finder, Range extremes, uint64_t count);
/* True sets the range; false asks for a pass. */
bool range_finder_done(const RangeFinder *finder, Range *range);
void range_finder_add(RangeFinder *finder, const float *weights, size_t count);
void range_finder_end_pass(RangeFinder *finder);
