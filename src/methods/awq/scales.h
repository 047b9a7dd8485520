/* AWQ's search for a fold's scales. With the root mean squares a[c] of a channel's activations and
 * w[c] of its weights, the candidates are
 *
 *     s[c] = a[c]^alpha / w[c]^beta
 *
 * on a grid of alpha and beta. The one whose rounding errors cost the outputs least wins. */
#pragma once

#include "encode/round_trip.h"
#include "methods/awq/folds.h"
#include "nn/pass.h"

typedef struct {
    const Refinement *refinement;
    const AwqFold *fold; /* with its Hessian */
    const Block *block;
    Scratch *scratches; /* for each thread */
    const Runtime *runtime;
} ScaleSearch;

/* Sets a scale for each channel. A folded norm is exact in the type that it is stored in. */
bool awq_search_scales(const ScaleSearch *search, float *scales, GError **error);
