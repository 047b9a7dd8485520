/* Picks one offer for each item so that the bytes fit and the summed cost is least.
 *
 * A price for each byte, applied to each item's convex hull, comes within one step of the best
 * choice. A search among the items that are nearest to changing their minds then spends the rest.
 */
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

/* Room for that many items, of that many offers each. */
Knapsack *knapsack_new(size_t items, size_t candidates);
void knapsack_free(Knapsack *knapsack);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Knapsack, knapsack_free)

/* Adds an item with one or more offers of finite cost, and sorts them. An offer that an earlier one
 * equals, or that any other beats in both ways, is never picked. */
void knapsack_add(Knapsack *knapsack, Candidate *candidates, size_t count);

typedef struct {
    uint64_t bytes;
    double cost;
} KnapsackTotal;

/* Each fills `labels`, unless it is NULL, with that of each item's pick. The first two pick every
 * smallest offer, and every cheapest. */
KnapsackTotal knapsack_smallest(const Knapsack *knapsack, uint8_t *labels);
KnapsackTotal knapsack_cheapest(const Knapsack *knapsack, uint8_t *labels);
/* A capacity below the smallest load gets that load. Where the best load leaves more than
 * `most_spare`, one that does not is taken if it costs at most 2% more. */
KnapsackTotal knapsack_solve(const Knapsack *knapsack, uint64_t capacity, uint64_t most_spare,
                             uint8_t *labels);
