/* Finds what a tensor's spans share, before any of them is encoded. */
#pragma once

#include "quant/scheme.h"

typedef enum {
    OBSERVE_NOTHING,
    OBSERVE_SAMPLE, /* any fixed choice of rows will do */
    OBSERVE_ALL
} ObserverNeed;

ObserverNeed range_observer_need(const QuantScheme *scheme);

/* Under PER_TENSOR. */
unsigned range_observer_max_passes(RangeMethod range);

typedef struct RangeObserver RangeObserver;

RangeObserver *range_observer_new(const QuantScheme *scheme);
void range_observer_free(RangeObserver *observer);
/* Finite weights, in the same order and pieces on every pass. */
void range_observer_add(RangeObserver *observer, const float *weights, size_t count);
/* Ends a pass. False asks for another; true sets the result. */
bool range_observer_finish(RangeObserver *observer, SharedScales *shared);
