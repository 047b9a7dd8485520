/* What each tensor costs in each type: the figures that a budget makes least. A plan's cost is the
 * sum of its tensors'. They never change once made, so threads may share them. */
#pragma once

#include "eval/measurements.h"
#include "plan/catalog.h"

typedef enum {
    COSTS_NONE,
    COSTS_BY_ERROR, /* weight error times a prior by role and depth, in no unit */
    COSTS_MEASURED  /* predicted KL divergence, in nats for each token */
} CostKind;

typedef struct {
    CostKind kind;
    /* By tensor; NAN where the type cannot hold it. Slots that no tensor has are NULL. */
    float *by_slot[TYPE_SLOT_COUNT];
    char *recipe;
} Costs;

/* With no figures yet. It only reads the catalog. */
Costs *costs_new(const Catalog *catalog, const Plan *plan, CostKind kind);
Costs *costs_ref(const Costs *costs);
void costs_unref(Costs *costs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Costs, costs_unref)

/* Whether costs of their kind would be the same for that plan. Types, rules and budgets do not
 * change them; the model, format, coding and calibration do. NULL serves nothing. */
bool costs_serve(const Costs *costs, const Catalog *catalog, const Plan *plan);

/* 0 for a tensor that is never quantized or loses nothing; NAN where there is no figure. */
float costs_get(const Costs *costs, const Catalog *catalog, size_t tensor, const Type *type);
