#include "job/survey.h"

#include "measure/cache.h"
#include "plan/amend.h"

Costs *survey_run(const Plan *plan, CostKind kind, Job job, GError **error)
{
    g_autoptr(Catalog) catalog = catalog_open(plan, NULL, error);
    g_autoptr(Imatrix) imatrix = NULL;
    if (!catalog ||
        (plan_imatrix(plan) && !(imatrix = amend_open_imatrix(plan, job.warnings, error))))
        return NULL;
    g_autoptr(Layout) layout = layout_new(catalog, plan, imatrix, NULL, NULL, error);
    job.layout = layout;
    return layout ? job_measure_costs(&job, kind, error) : NULL;
}

bool survey_has_cache(void)
{
    g_autoptr(GChecksum) key = cache_key_new("");
    g_autofree char *path = cache_path("sensitivity", key);
    g_autofree char *folder = g_path_get_dirname(path);
    return g_file_test(folder, G_FILE_TEST_IS_DIR);
}

static void give_up(const char *line G_GNUC_UNUSED, void *progress)
{
    ((Progress *)progress)->cancelled = true;
}

/* Long work, such as writing the model's own text, tells its cost before it starts. */
Costs *survey_recall(const Plan *plan, Job job)
{
    job.progress->tell = give_up;
    job.progress->context = job.progress;
    job.cached_only = true;
    return survey_run(plan, COSTS_MEASURED, job, NULL);
}
