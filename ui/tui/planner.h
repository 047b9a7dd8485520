/* The planner: the full-screen interface. */
#pragma once

#include "plan/plan.h"

/* Runs until the user leaves. A plan with no model opens the file picker. `manifest` is the file
 * that the plan came from, or NULL, and `warnings` are what reading it gave. */
bool planner_run(const Plan *plan, const char *manifest, const GPtrArray *warnings,
                 unsigned threads, GError **error);
