/* Error feedback for a block's experts, one at a time, each on the tokens that the rounded model
 * sends it. Memory follows one expert. */
#pragma once

#include "methods/gptq/matrix.h"

/* All zeros is one that has rounded nothing. */
typedef struct {
    Streams *inputs;
    GPtrArray *views; /* those that the rounded twin reads its experts from */
    /* Of matrices: all that were rounded, those whose tokens were too few to feed errors back, and
     * among them those that had none. */
    size_t rounded, starved, unreached;
} ExpertRounding;

void expert_rounding_clear(ExpertRounding *experts);

/* As chosen_reserve, for each of the layout's tensors that holds an expert and is rounded. */
void expert_rounding_reserve(Refinement *refinement);

/* The twins have come to the feed-forward stage of a block that has experts. The rounded one's then
 * are the rounded ones. */
bool expert_rounding_run(ExpertRounding *experts, Twins *twins, MatrixRounding *rounding,
                         GError **error);

/* Warns of the matrices that had too few tokens. */
void expert_rounding_report(const ExpertRounding *experts, GPtrArray *warnings);
