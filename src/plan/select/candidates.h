/* Turns a layout into the knapsack problem of budget.h. An item is a tensor whose type no rule
 * decides, together with the tensors that are fused with it. Its candidates are the types of the
 * leading type's family, and the type that it would keep. */
#pragma once

#include "plan/layout/layout.h"
#include "plan/select/knapsack.h"

typedef struct KindCandidates KindCandidates;

/* Experts in system memory have a budget of their own. */
typedef enum { SCOPE_ALL, SCOPE_EXPERTS, SCOPE_ALL_BUT_EXPERTS } BudgetScope;

typedef struct {
    const Layout *layout;
    const Costs *costs;
    bool doubles_tied;
    const Type *leading; /* chooses the family; no candidate may lose one of its engines */
    /* A candidate's label is an index here. The first is NULL, for the type that a tensor keeps. */
    const Type *types[KNAPSACK_MAX_CANDIDATES];
    size_t type_count;
    GArray *items; /* of size_t: the first tensor of each */
    Knapsack *knapsack;
    KindCandidates *by_kind; /* see Catalog's kinds; filled as they are needed */
} CandidateSet;

/* Without costs, a tensor of n weights at b bits each is taken to cost n * 4^-b. With
 * `doubles_tied`, a tied embedding's bytes count twice. */
CandidateSet *candidates_new(const Layout *layout, const Costs *costs, BudgetScope scope,
                             bool doubles_tied);
void candidates_free(CandidateSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CandidateSet, candidates_free)

/* Whether the tensor's type is the budget's to choose. */
bool candidates_covers(const Layout *layout, size_t tensor);

/* Fills `candidates` for one item, and returns their number. */
size_t candidates_of_item(CandidateSet *set, size_t first_tensor, Candidate *candidates);
/* The same for the types that the item has in the layout. */
Candidate candidates_present(const CandidateSet *set, size_t first_tensor);
/* What a label comes to for the tensor, which is a fallback where the type does not fit. */
const Type *candidates_type(CandidateSet *set, size_t tensor, uint8_t label);

/* A new array of every tensor's type, given a label for each item. */
const Type **candidates_types(CandidateSet *set, const uint8_t *labels);
