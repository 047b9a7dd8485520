#include "nn/routing.h"

#include "base/integers.h"

#include <glib.h>

size_t routing_run_end(const Routing *routing, size_t expert, size_t first)
{
    size_t next_sequence = (routing->tokens[first] / routing->length + 1) * routing->length;
    size_t end = first;
    while (end < routing->starts[expert + 1] && routing->tokens[end] < next_sequence)
        end++;
    return end;
}

size_t routing_expert_of(const Routing *routing, size_t row)
{
    return search_count_below(routing->starts, routing->n_expert, row + 1) - 1;
}

/* A counting sort, which keeps each expert's tokens in order. */
void routing_sort(Routing *routing, size_t tokens, const uint32_t *experts, const float *weights)
{
    size_t rows = tokens * routing->n_used;
    routing->starts = g_renew(uint64_t, routing->starts, routing->n_expert + 1);
    routing->tokens = g_renew(uint32_t, routing->tokens, rows);
    routing->weights = g_renew(float, routing->weights, rows);
    routing->rows = g_renew(uint32_t, routing->rows, rows);

    g_autofree uint64_t *next = g_new0(uint64_t, routing->n_expert);
    for (size_t i = 0; i < rows; i++)
        next[experts[i]]++;
    routing->starts[0] = 0;
    for (size_t expert = 0; expert < routing->n_expert; expert++) {
        routing->starts[expert + 1] = routing->starts[expert] + next[expert];
        next[expert] = routing->starts[expert];
    }
    for (size_t i = 0; i < rows; i++) {
        size_t row = next[experts[i]]++;
        routing->rows[i] = (uint32_t)row;
        routing->tokens[row] = (uint32_t)(i / routing->n_used);
        routing->weights[row] = weights ? weights[i] : 1;
    }
}

void routing_clear(Routing *routing)
{
    g_free(routing->starts);
    g_free(routing->tokens);
    g_free(routing->weights);
    g_free(routing->rows);
}
