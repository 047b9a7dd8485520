/* The multiple-choice knapsack problem. Item i has candidates j of b[i][j] bytes and cost c[i][j],
 * and exactly one candidate x[i] of each item is picked:
 *
 *     minimise    sum over i of c[i][x[i]]
 *     subject to  sum over i of b[i][x[i]] <= capacity
 *
 * The problem is NP-hard, and the planner solves it at every key press, so the solver is a bounded
 * search whose result is at or near the optimum. knapsack.c explains it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { KNAPSACK_MAX_CANDIDATES = 32 };

typedef struct {
    uint64_t bytes;
    float cost;
    uint8_t label; /* the caller's */
} Candidate;

typedef struct Knapsack Knapsack;

/* Room for that many items, of that many candidates each. */
Knapsack *knapsack_new(size_t items, size_t candidates);
void knapsack_free(Knapsack *knapsack);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Knapsack, knapsack_free)

/* Adds an item with one or more candidates of finite cost, and sorts them. A candidate is never
 * picked if an earlier one equals it, or if any other is both smaller and cheaper. */
void knapsack_add(Knapsack *knapsack, Candidate *candidates, size_t count);

typedef struct {
    uint64_t bytes;
    double cost;
} KnapsackTotal;

/* Each fills `labels`, unless it is NULL, with the label of each item's pick. The first picks every
 * item's smallest candidate, and the second every item's cheapest. */
KnapsackTotal knapsack_smallest(const Knapsack *knapsack, uint8_t *labels);
KnapsackTotal knapsack_cheapest(const Knapsack *knapsack, uint8_t *labels);
/* A capacity below the smallest total gets that total. Where the best solution leaves more than
 * `max_spare` bytes, one that does not is taken if it costs at most 2% more. */
KnapsackTotal knapsack_solve(const Knapsack *knapsack, uint64_t capacity, uint64_t max_spare,
                             uint8_t *labels);
