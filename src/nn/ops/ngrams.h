/* The operations of n-gram embeddings, which look rows up by hashes of the latest tokens. */
#pragma once

#include "nn/graph.h"

/* llama.cpp's limits. */
enum { MAX_NGRAM = 8, MAX_NGRAM_HEADS = 64 };

typedef struct {
    size_t size;            /* the longest n-gram; the shortest has 2 tokens */
    size_t heads_per_ngram; /* for each length in between */
    uint32_t end_token; /* stands for the tokens before a text's start, and itself ends a text */
    uint64_t multipliers[MAX_NGRAM];
    uint64_t first_rows[MAX_NGRAM_HEADS], row_counts[MAX_NGRAM_HEADS]; /* of each head's part */
} NgramOptions;

static inline size_t ngram_head_count(const NgramOptions *options)
{
    return (options->size - 1) * options->heads_per_ngram;
}

/* A row of the table `name` for each head: [heads, dim]. The table must hold every head's rows. */
Node *op_ngram_lookup(Graph *graph, const char *name, size_t dim, const NgramOptions *options);

bool node_is_ngram_lookup(const Node *node);
/* A new array [count, length, heads] of the rows that such a node takes for whole sequences. */
uint32_t *ngram_rows(const Node *node, const uint32_t *tokens, size_t count, size_t length);

/* sigmoid(sign(s) sqrt(|s|)) for each head, where s = a . b / sqrt(head_dim): [n_head] */
Node *op_agreement(Graph *graph, Node *a, Node *b, size_t n_head);
