/* The error of a set of tensors, while only some of their figures are known. */
#pragma once

#include "eval/measurements.h"

/* All zeros is an empty one. */
typedef struct {
    MeanError lossy[TYPE_SLOT_COUNT];      /* of the tensors that are known to lose something */
    uint64_t unknown[TYPE_SLOT_COUNT];     /* weights */
    uint64_t weights[CERTAINTY_EXACT + 1]; /* by certainty */
    size_t unknown_tensors;
} ErrorSum;

static inline void error_sum_add(ErrorSum *sum, NmseEstimate estimate, TypeSlot slot,
                                 uint64_t weights)
{
    sum->weights[estimate.certainty] += weights;
    if (estimate.certainty == CERTAINTY_UNKNOWN) {
        sum->unknown[slot] += weights;
        sum->unknown_tensors++;
    } else if (estimate.certainty == CERTAINTY_ESTIMATE || estimate.nmse > 0) {
        mean_error_add(&sum->lossy[slot], estimate.nmse, weights);
    }
}

uint64_t error_sum_weights(const ErrorSum *sum);

/* Tensors that are still unknown are taken to lose as much as the known ones of their type, so the
 * sum is unknown until each type has one. It is exact only when all of them are. */
NmseEstimate error_sum_estimate(const ErrorSum *sum);
