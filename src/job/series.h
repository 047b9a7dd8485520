/* The jobs that a plan comes to: one for its type, and one for each further type. */
#pragma once

#include "job/job.h"

typedef struct {
    Job *jobs; /* each with a receipt */
    size_t count;
    GPtrArray *layouts; /* of all but the first */
} Series;

/* `first` has the plan's own layout, which must be final, and the rest of what the jobs share. Its
 * output may hold LAYOUT_TYPE_MARK. With `measures`, each job gets stats.
 *
 * It uses the catalog. It measures what the other layouts wait for only if `first` has a progress,
 * and refuses them otherwise. Their warnings go to the job's. */
Series *series_new(const Job *first, bool measures, GError **error);
void series_free(Series *series);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Series, series_free)

static inline bool series_is_wanted(const Plan *plan)
{
    return plan_count(plan, OPTION_ALSO_TYPE) > 0;
}

/* The lines of a Markdown table of the files' sizes and errors, for a model card. */
GPtrArray *series_card(const Series *series);
