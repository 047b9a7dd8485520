/* A mixture of experts at work on a batch. A router sends each token to a few experts, and their
 * outputs are added in shares that are the softmax of their scores.
 *
 * No expert is held in memory: each product reads the rows that it needs, a slab at a time. */
#pragma once

#include "base/search.h"
#include "nn/block.h"

#include <math.h>

/* A visit is one token's to one expert. Visits are in the order of their experts, then of their
 * tokens. */
struct Mixture {
    const Network *network;
    size_t tokens, length;   /* of the batch, and of each of its sequences */
    uint64_t *starts;        /* each expert's first visit, and at last the number of all */
    uint32_t *visitors;      /* each visit's token */
    uint32_t *visits;        /* each token's, `experts_used` of them */
    float *chances, *shares; /* each visit's: from the softmax, and times its expert's scale */

    /* A row for each token. On the way back each becomes its gradient. */
    float *inputs, *scores;
    float *routed;  /* the router's inputs, where it has a norm of its own */
    float *outputs; /* where they are not added straight to the dense ones */
    /* A row for each visit. `wide` is of the network's width: the inputs, then the outputs. */
    float *wide, *gate, *up, *active;
    float *slopes; /* on the way back: the gradient of `active`, then of `gate` */
};

uint64_t mixture_token_bytes(const Network *network);
Mixture *mixture_new(const Network *network, size_t tokens, GError **error);
void mixture_free(Mixture *mixture);

static inline size_t mixture_visit_count(const Mixture *mixture)
{
    return mixture->tokens * mixture->network->experts_used;
}

static inline size_t mixture_expert_of(const Mixture *mixture, size_t visit)
{
    return search_count_below(mixture->starts, mixture->network->experts, visit + 1) - 1;
}

/* Where the run of an expert's visits from one sequence ends, given its first. Sums go by such
 * runs, so that the size of a batch changes nothing. */
size_t mixture_run_end(const Mixture *mixture, size_t expert, size_t first);

static inline float *mixture_routed(const Mixture *mixture, const Block *block)
{
    return block->modules[MODULE_ROUTER_NORM].tensor ? mixture->routed : mixture->inputs;
}

/* What follows the router's own norm. */
static inline float mixture_router_scale(const Network *network)
{
    return 1 / sqrtf((float)network->width);
}

/* The steps forward. `outputs` has a row for each token. */

/* Finds the inputs and the visits of the mixture of a batch that has come to TAP_UP. */
bool mixture_route(const Block *block, const TokenBatch *batch, const Runtime *runtime,
                   GError **error);
bool mixture_expand(Mixture *mixture, const Block *block, const Runtime *runtime, GError **error);
/* Adds to `outputs`. */
bool mixture_contract(Mixture *mixture, const Block *block, float *outputs, const Runtime *runtime,
                      GError **error);

/* What both ways are made of. */

/* Gives each visit its token's row, in `wide`; `weighed` multiplies it by the visit's share. */
bool mixture_scatter(const Mixture *mixture, const float *rows, bool weighed,
                     const Runtime *runtime, GError **error);
/* Adds to each token's row those of its visits in `wide`, likewise. */
bool mixture_gather(const Mixture *mixture, float *rows, bool weighed, const Runtime *runtime,
                    GError **error);
