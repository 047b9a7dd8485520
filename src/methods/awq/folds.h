/* Where AWQ can move scales s without changing what a model computes:
 *
 *     W x = (W diag(s)) (x / s)
 *
 * The columns of a group's matrices are multiplied by s, and the rows that make their input, a
 * norm's gains or an earlier matrix's, are divided by it. The graph tells which rows those are. */
#pragma once

#include "methods/hessian.h"
#include "methods/refinement.h"

typedef struct {
    const LinearGroup *group;
    size_t tensors[MAX_GROUP_LINEARS];
    bool quantized;  /* the group is dense, and some tensor of it is to be quantized */
    Hessian hessian; /* while its block is searched */

    /* The rest is set where scales can be folded. */
    bool scaled;
    ScaleSource source;
    size_t source_tensor;
    float norm_offset;                          /* what engines add to the stored norm */
    const View *channel_scales, *column_scales; /* in the store, for the search to fill */

    /* Likewise for clipping. Each may be NULL. */
    const View *importance, *clipped[MAX_GROUP_LINEARS];
} AwqFold;

/* Finds a group's fold, and stacks the views that apply its scales on the refinement's tensors. */
void awq_fold_start(AwqFold *fold, Refinement *refinement, const LinearGroup *group,
                    const json_t *description);
