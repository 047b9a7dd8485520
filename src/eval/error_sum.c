#include "eval/error_sum.h"

uint64_t error_sum_weights(const ErrorSum *sum)
{
    return sum->weights[CERTAINTY_UNKNOWN] + sum->weights[CERTAINTY_FAILED] +
           sum->weights[CERTAINTY_ESTIMATE] + sum->weights[CERTAINTY_EXACT];
}

NmseEstimate error_sum_estimate(const ErrorSum *sum)
{
    if (sum->weights[CERTAINTY_FAILED] > 0)
        return (NmseEstimate){0, CERTAINTY_FAILED};
    double loss = 0;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        const MeanError *known = &sum->lossy[slot];
        if (known->weights == 0 && sum->unknown[slot] > 0)
            return (NmseEstimate){0, CERTAINTY_UNKNOWN};
        if (known->weights > 0)
            loss += known->weighted_nmse + mean_error_nmse(known) * (double)sum->unknown[slot];
    }
    uint64_t weights = error_sum_weights(sum);
    return (NmseEstimate){(float)(loss / (double)MAX(weights, 1)),
                          sum->weights[CERTAINTY_EXACT] == weights ? CERTAINTY_EXACT
                                                                   : CERTAINTY_ESTIMATE};
}
