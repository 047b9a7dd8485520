#include "eval/error_sum.h"

uint64_t error_sum_weights(const ErrorSum *sum)
{
    return sum->weights[FIGURE_UNKNOWN] + sum->weights[FIGURE_FAILED] +
           sum->weights[FIGURE_ESTIMATE] + sum->weights[FIGURE_EXACT];
}

Estimate error_sum_estimate(const ErrorSum *sum)
{
    if (sum->weights[FIGURE_FAILED] > 0)
        return (Estimate){0, FIGURE_FAILED};
    double loss = 0;
    for (Slot slot = 0; slot < SLOT_COUNT; slot++) {
        const MeanError *known = &sum->lossy[slot];
        if (known->weights == 0 && sum->unknown[slot] > 0)
            return (Estimate){0, FIGURE_UNKNOWN};
        if (known->weights > 0)
            loss += known->weighted_nmse + mean_error_nmse(known) * (double)sum->unknown[slot];
    }
    uint64_t weights = error_sum_weights(sum);
    return (Estimate){(float)(loss / (double)MAX(weights, 1)),
                      sum->weights[FIGURE_EXACT] == weights ? FIGURE_EXACT : FIGURE_ESTIMATE};
}
