/* Finds a plan's costs on a model that it opens for itself, so that it can run beside a planner
 * that goes on changing. */
#pragma once

#include "job/job.h"

/* Of the job it takes the threads, the progress and the warnings. */
Costs *plan_measure_costs(const Plan *plan, CostKind kind, Job job, GError **error);

/* Whether any model's sensitivity is cached, which is quick to tell. */
bool sensitivity_cache_exists(void);
/* COSTS_MEASURED from the cache, or NULL. It starts no long work. */
Costs *plan_cached_costs(const Plan *plan, Job job);
