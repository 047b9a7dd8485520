/* Activation-aware weight quantization. Channels with large activations are scaled up before
 * rounding, the scales are folded into whatever makes those channels, and groups are clipped. */
#pragma once

#include "refine/refinement.h"
#include "runtime/runtime.h"

/* Stacks the result on the refinement's views, from the cache or by running the model on the
 * sequences a block at a time. Sets the progress's total. */
bool awq_refine(Refinement *refinement, const Sequences *sequences, const Runtime *runtime,
                GError **error);
