/* Measures one kind of costs on a thread of its own, and keeps them for the plans that they serve.
 */
#pragma once

#include "job/plan_costs.h"
#include "session/task.h"

typedef enum {
    SURVEY_NONE,
    SURVEY_RECALL, /* from the cache, or not at all */
    SURVEY_MEASURE
} SurveyDepth;

typedef struct {
    CostKind kind;
    GPtrArray *found; /* of Costs, the latest last */
    Errand errand;
    unsigned threads;
    bool asked; /* the user waits for it to start */

    /* The latest start. Its costs have no figures, and only say which plans it is for. */
    Costs *subject;
    SurveyDepth depth;
    Plan *plan;
    Costs *result; /* the thread's while it runs */
} Surveyor;

Surveyor *surveyor_new(CostKind kind, unsigned threads, int wake_descriptor);
void surveyor_free(Surveyor *surveyor);

/* Only when its errand is not running. */
bool surveyor_start(Surveyor *surveyor, const Layout *layout, SurveyDepth depth, GError **error);
/* Never waits. True once for each start, when the errand says how it went. */
bool surveyor_collect(Surveyor *surveyor);
/* Cancels the latest start, and acts as if there had been none. */
void surveyor_abandon(Surveyor *surveyor);
/* For another model: that, and drops what was found. */
void surveyor_forget(Surveyor *surveyor);

/* The costs that serve a plan, or NULL. */
const Costs *surveyor_find(const Surveyor *surveyor, const Catalog *catalog, const Plan *plan);

/* Whether there is work under way that the user should see. */
static inline bool surveyor_is_measuring(const Surveyor *surveyor)
{
    return surveyor->errand.running && surveyor->subject && surveyor->depth == SURVEY_MEASURE;
}
