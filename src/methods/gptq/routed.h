/* GPTQ for a group of stacks, one expert at a time, so that memory follows one expert. Its Hessian
 * is over the tokens that the student routes to it, each times its routing weight, since an error
 * reaches the residual in that proportion. Experts do not cancel the student's drift. */
#pragma once

#include "methods/gptq/matrix.h"

/* Counts of experts' matrices: all that were quantized, the starved ones that saw too few tokens
 * for GPTQ, and among those the unreached ones that saw none. */
typedef struct {
    guint64 quantized, starved, unreached;
} ExpertCounts;

/* Stores the codes, and gives the student views of the quantized stacks, which `views` owns. */
bool gptq_quantize_routed(GptqQuantizer *quantizer, TeacherStudent *models,
                          const LinearGroup *group, GPtrArray *views, ExpertCounts *counts,
                          GError **error);

/* Warns of the matrices that had too few tokens. */
void expert_counts_report(const ExpertCounts *counts, GPtrArray *warnings);
