/* Which expert takes which token, in one batch. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* There is a routed row for each pair of a token and one of its experts. Those rows are sorted by
 * expert, and then by token. All zeros is an empty one. */
typedef struct {
    size_t n_expert, n_used; /* experts in all, and for each token */
    size_t length;           /* of each of the batch's sequences */
    uint64_t *starts;        /* [n_expert + 1]: each expert's first row, then the number of rows */
    uint32_t *tokens;        /* [rows]: each row's token, within the batch */
    float *weights;          /* [rows]: what multiplies each row's output */
    uint32_t *rows;          /* [tokens, n_used]: each token's rows */
} Routing;

/* The end of the expert's rows that belong to the same sequence as row `first`. Sums go by such
 * runs, so that the size of a batch changes no result. */
size_t routing_run_end(const Routing *routing, size_t expert, size_t first);

size_t routing_expert_of(const Routing *routing, size_t row);

/* Fills a routing whose first three members are set.  experts, weights: [tokens, n_used], where
 * `weights` may be NULL for ones. */
void routing_sort(Routing *routing, size_t tokens, const uint32_t *experts, const float *weights);
void routing_clear(Routing *routing);
