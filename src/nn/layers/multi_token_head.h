/* Multi-token prediction (DeepSeek-AI 2024, "DeepSeek-V3 Technical Report"). A head is one more
 * block, which drafts the token after the next from what the output layer multiplies:
 *
 *     x[t] = eh_proj(concat(enorm(embedding(token[t + 1])), hnorm(hidden[t])))     [n_embd]
 *     draft logits = output(shared_head_norm(block(x)))
 *
 * The model's own logits do not depend on it. */
#pragma once

#include "nn/layers/layers.h"

/* Whether the graph's block has the tensors of a head that the architecture can run. */
bool multi_token_head_is_stored(const Graph *graph);

/* x, as the first sublayer of the head's block. */
Node *multi_token_head_input(Graph *graph);

/* Fills the graph that ends the head, whose `block` is the head's. */
void multi_token_head_norm(Graph *graph);
