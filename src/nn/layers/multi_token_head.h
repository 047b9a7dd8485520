/* Multi-token prediction (DeepSeek-AI 2024, "DeepSeek-V3 Technical Report"). A head is one more
 * block, which drafts the token after the next from what the output layer multiplies:
 *
 *     x[t] = eh_proj(concat(enorm(embedding(token[t + 1])), hnorm(hidden[t])))     [n_embd]
 *     draft logits = output(shared_head_norm(block(x)))
 *
 * A head with a "head_connection", as Qwen4's, reads each stream of the last block's residual in
 * place of `hidden`, and that connection takes the place of shared_head_norm.
 *
 * The model's own logits do not depend on the head. */
#pragma once

#include "nn/layers/layers.h"

/* Whether the graph's block has the tensors of a head that the architecture can run. */
bool multi_token_head_is_stored(const Graph *graph);
/* Whether it has the streams and connections of the other blocks. */
bool multi_token_head_has_streams(const Graph *graph);

/* x, at the start of the head's block. */
Node *multi_token_head_input(Graph *graph);

/* Fills the graph that ends the head, whose `block` is the head's. */
void multi_token_head_norm(Graph *graph);
