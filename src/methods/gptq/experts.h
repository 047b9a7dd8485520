/* Error feedback for a block's experts, one at a time, each on the tokens that the rounded model
 * sends it. Memory follows one expert. */
#pragma once

#include "methods/gptq/matrix.h"

/* All zeros is one that has rounded nothing. */
typedef struct {
    Activations *inputs;
    GPtrArray *views; /* those that the rounded twin reads its experts from */
    /* Of matrices: all that were rounded, those whose tokens were too few to feed errors back, and
     * among them those that had none. */
    size_t rounded, starved, unreached;
} GptqExperts;

void gptq_experts_clear(GptqExperts *experts);

/* As precomputed_codes_reserve, for each of the layout's tensors that holds an expert and is
 * rounded. */
void gptq_experts_reserve(Refinement *refinement);

/* The twins have come to the feed-forward stage of a block that has experts. The rounded one's then
 * are the rounded ones. */
bool gptq_experts_run(GptqExperts *experts, TeacherStudent *models, GptqMatrices *rounding,
                      GError **error);

/* Warns of the matrices that had too few tokens. */
void gptq_experts_report(const GptqExperts *experts, GPtrArray *warnings);
