#include "job/plan_costs.h"

#include "base/cache.h"
#include "plan/options/gguf_overrides.h"

Costs *plan_measure_costs(const Plan *plan, CostKind kind, Job job, GError **error)
{
    g_autoptr(Catalog) catalog = catalog_open(plan, NULL, error);
    g_autoptr(Imatrix) imatrix = NULL;
    if (!catalog ||
        (plan_imatrix(plan) && !(imatrix = plan_open_imatrix(plan, job.warnings, error))))
        return NULL;
    g_autoptr(Layout) layout = layout_new(catalog, plan, imatrix, NULL, NULL, error);
    job.layout = layout;
    return layout ? job_measure_costs(&job, kind, error) : NULL;
}

bool sensitivity_cache_exists(void)
{
    g_autofree char *folder = cache_folder("sensitivity");
    return g_file_test(folder, G_FILE_TEST_IS_DIR);
}

/* The cache's key has the tokens in it, and the model may have to write those first. */
Costs *plan_cached_costs(const Plan *plan, Job job)
{
    job.cached_only = job.brief = true;
    return plan_measure_costs(plan, COSTS_MEASURED, job, NULL);
}
