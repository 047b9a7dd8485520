/* A budget (--size, --bpw or --fit) chooses each tensor's type t so as to
 *
 *     minimise    sum over tensors of cost(tensor, t)
 *     subject to  file bytes <= limit
 *
 * costs.h says what a cost is, candidates.h which types a tensor may take, and knapsack.h solves
 * the problem. The limit is the stated size, or for --bpw, bits * weights / 8. Under --fit the
 * constraint is on llama.cpp's memory instead:
 *
 *     file bytes - experts + tied embedding + KV cache and buffers <= memory - margin
 *
 * where `experts` is 0 without --ram. With it, the experts' types solve a problem of their own,
 * whose limit is that memory.
 *
 * layout_new applies the budget, through choose_by_budget. The functions here answer questions
 * about a layout: the costs must serve its plan, but need not be those that it chose by, and the
 * plan need not have a budget. */
#pragma once

#include "plan/layout/layout.h"

/* With COSTS_MEASURED, these are predicted KL divergences. */
double budget_tensor_cost(const Layout *layout, const Costs *costs, size_t tensor);
double budget_cost(const Layout *layout, const Costs *costs);

typedef struct {
    uint64_t least, greatest; /* the second is that of the first mix that loses nothing */
} SizeRange;

/* The sizes that --size can reach under the layout's rules, exclusions and format. Under --ram
 * the experts stay as they are. */
SizeRange budget_range(const Layout *layout);

/* A change of one tensor, with those that are fused with it, to a larger type. */
typedef struct {
    size_t tensor;
    const Type *type;
    uint64_t bytes; /* that it adds */
    double saving;  /* of cost */
} Upgrade;

/* A new array of at most `count` Upgrade, for different tensors, by falling saving for each byte.
 * It leaves alone what rules and exclusions decide. */
GArray *budget_upgrades(const Layout *layout, const Costs *costs, size_t count);
