/* AWQ's search for a fold's scales: a power of each channel's activations over a power of its
 * weights, whichever pair of powers costs the outputs least after rounding. */
#pragma once

#include "methods/awq/folds.h"
#include "methods/awq/rounder.h"
#include "methods/hessian.h"

typedef struct {
    const Refinement *refinement;
    const AwqFold *fold;
    const Block *block;
    const Hessian *hessian; /* of the fold's inputs */
    Scratches scratches;
    const Runtime *runtime;
} ScaleSearch;

/* Sets a scale for each channel. A folded norm is exact in the type that it is stored in. */
bool awq_search_scales(const ScaleSearch *search, float *scales, GError **error);
