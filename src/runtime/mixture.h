/* A mixture of experts at work on a batch. A router sends each token to a few experts, and their
 * outputs are added in shares that are the softmax of their scores.
 *
 * No expert is held in memory: each product reads the rows that it needs, a slab at a time. */
#pragma once

#include "base/search.h"
#include "runtime/block.h"

/* A visit is one token's to one expert. Visits are in the order of their experts, then of their
 * tokens. */
struct Mixture {
    const Network *network;
    size_t tokens, length; /* of the batch, and of each of its sequences */
    uint64_t *starts;      /* each expert's first visit, and at last the number of all */
    uint32_t *visitors;    /* each visit's token */
    uint32_t *visits;      /* each token's, `experts_used` of them */
    float *shares;         /* each visit's */

    /* A row for each token. On the way back each becomes its gradient. */
    float *inputs, *scores;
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

/* The steps forward. `inputs` and `outputs` have a row for each token. */

bool mixture_route(Mixture *mixture, const Block *block, const float *inputs, size_t sequences,
                   size_t length, const Runtime *runtime, GError **error);
bool mixture_expand(Mixture *mixture, const Block *block, const float *inputs,
                    const Runtime *runtime, GError **error);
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
