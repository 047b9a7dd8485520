/* The part of an attention layer that makes it sparse. */
#pragma once

#include "nn/layers/layers.h"

/* Sets the selection of the block's attention, if the architecture has the option "indexer".
 * `q_latent` is the normalized latent of the queries. */
void indexer_select(Graph *graph, Node *x, Node *q_latent, AttentionOptions *attention);

/* The same for Qwen's sparse attention, with the option "mean_pooled_indexer". */
void indexer_select_pools(Graph *graph, Node *x, AttentionOptions *attention);
