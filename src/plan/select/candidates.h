/* What a budget may choose among: the layers that no rule decides, and the types that each can
 * take, with their bytes and costs. Tensors that are fused count as one layer. */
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
    const Type *leading; /* the widths go with it, and keep its readers */
    /* An offer's label is a place here. The first is NULL, for the type that a tensor would keep.
     */
    const Type *widths[KNAPSACK_MAX_CANDIDATES];
    size_t width_count;
    GArray *layers; /* of size_t: the first tensor of each of the knapsack's items */
    Knapsack *knapsack;
    KindCandidates *ladders; /* by kind */
} CandidateSet;

/* Without costs, a type is taken to lose what its width usually does. With `doubles_tied`, a tied
 * embedding's bytes count twice. */
CandidateSet *candidates_new(const Layout *layout, const Costs *costs, BudgetScope part,
                             bool doubles_tied);
void candidates_free(CandidateSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CandidateSet, candidates_free)

/* Whether the tensor's type is the budget's to choose. */
bool candidates_covers(const Layout *layout, size_t tensor);

/* Fills `candidates` for one of the layers, and returns their number. */
size_t candidates_of_item(CandidateSet *set, size_t first_tensor, Candidate *candidates);
/* The same for the types that the layer has now. */
Candidate candidates_present(const CandidateSet *set, size_t first_tensor);
const Type *candidates_type(CandidateSet *set, size_t tensor, uint8_t label);

/* A new array of every tensor's type, given a label for each layer. */
const Type **candidates_types(CandidateSet *set, const uint8_t *labels);
