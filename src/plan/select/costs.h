/* What each tensor costs in each type: the terms of the sum that a budget minimises. They are
 * measured by job_measure_costs, in one of two ways:
 *
 *     COSTS_MEASURED   cost = the KL divergence that the tensor adds; see calib/sensitivity
 *     COSTS_BY_ERROR   cost = prior(role, depth) * NMSE of a sample of the tensor's rows
 *
 * Costs never change once made, so threads may share them. */
#pragma once

#include "eval/measurements.h"
#include "plan/catalog.h"

typedef enum {
    COSTS_NONE,
    COSTS_BY_ERROR, /* in no unit */
    COSTS_MEASURED  /* in nats for each token */
} CostKind;

typedef struct {
    CostKind kind;
    bool pooled; /* measured costs are cosine distances, and not KL divergences */
    /* By tensor; NAN where the type cannot hold it. Slots that no tensor has are NULL. */
    float *by_slot[TYPE_SLOT_COUNT];
    char *key; /* of all that they depend on */
} Costs;

/* With no costs yet. It only reads the catalog. */
Costs *costs_new(const Catalog *catalog, const Plan *plan, CostKind kind);
Costs *costs_ref(const Costs *costs);
void costs_unref(Costs *costs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Costs, costs_unref)

/* Whether costs of their kind would be the same for that plan. Types, rules and budgets do not
 * change them; the model, format, scheme and calibration do. NULL serves nothing. */
bool costs_serve(const Costs *costs, const Catalog *catalog, const Plan *plan);

/* 0 for a tensor that is never quantized or loses nothing; NAN where none was measured. */
float costs_get(const Costs *costs, const Catalog *catalog, size_t tensor, const Type *type);

/* A new array with each tensor's prior: how much its NMSE is likely to matter, from
 * data/priors.json. */
float *costs_priors(const Export *export);
