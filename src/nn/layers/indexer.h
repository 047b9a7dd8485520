/* The part of latent attention that makes it sparse. */
#pragma once

#include "nn/layers/layers.h"

/* Sets the selection of the block's attention, if the architecture has the option "indexer".
 * `q_latent` is the normalized latent of the queries. */
void indexer_select(Graph *graph, Node *x, Node *q_latent, AttentionOptions *attention);
