/* The part of fisher.h that samples the experts of a block: a few rows of each. */
#pragma once

#include "calib/sensitivity/fisher.h"
#include "nn/backward.h"

/* All zeros is an empty one. */
typedef struct {
    size_t experts;
    FisherDiagonal *samples; /* by stack, then by expert; prices are sums of squared gradients */
    uint64_t *visits;        /* likewise */
} ExpertFisher;

bool expert_fisher_add(ExpertFisher *study, const ExpertGradients *seen, const Runtime *runtime,
                       GError **error);
/* Makes each importance a sum as if the expert had seen every token. Returns how many samples there
 * are. */
size_t expert_fisher_finish(ExpertFisher *study, const Sequences *sequences);
void expert_fisher_clear(ExpertFisher *study);
