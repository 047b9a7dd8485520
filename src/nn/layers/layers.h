/* The layers that an architecture's description can list. Each is written forward only, as the
 * operations that it adds to a block's graph. x: [n_embd], and so is the result. */
#pragma once

#include "nn/loader.h"
#include "nn/ops/ops.h"

enum { MAX_HEADS = 4096, MAX_HEAD_DIM = 8192, MAX_KERNEL = 64, MAX_TOP_K = 1 << 16 };

typedef Node *Layer(Graph *graph, Node *x);
typedef Node *LinearOp(Graph *graph, const char *name, Node *x, size_t rows);

Layer layer_attention, layer_latent_attention, layer_gated_delta_net;
Layer layer_kimi_delta_attention, layer_attention_beside_mlp;
Layer layer_mamba2, layer_short_convolution;
Layer layer_compressed_attention, layer_ngram_embedding;
Layer layer_mlp, layer_moe, layer_mlp_beside_moe, layer_per_layer_input;

/* By the names in a description: a "layer", and a condition in "if" or "unless". */
Layer *layer_named(const char *name);
bool block_has(Graph *graph, const char *condition);

/* The architecture's kind of norm, over all of x or over each head. `name` may be NULL. */
Node *norm(Graph *graph, const char *name, Node *x);
Node *head_norm(Graph *graph, const char *name, Node *x, size_t head_dim);
/* Scales each head to `length`. */
Node *l2_norm(Graph *graph, Node *x, size_t head_dim, float length);

/* Adds to the embedding's graph what layer_per_layer_input reads, if the model has that. */
void per_layer_embeddings(Graph *graph, Node *embedded);
/* The same for layer_ngram_embedding, and whether a block has that layer. */
void ngram_embeddings(Graph *graph);
bool block_has_ngram_embedding(const Graph *graph);
