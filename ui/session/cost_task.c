#include "session/cost_task.h"

enum { MOST_KEPT = 8 };

static void survey(void *argument)
{
    Surveyor *surveyor = argument;
    Errand *errand = &surveyor->errand;
    Job job = {
        .threads = surveyor->threads, .progress = &errand->progress, .warnings = errand->warnings};
    surveyor->result = surveyor->depth == SURVEY_RECALL
                           ? survey_recall(surveyor->plan, job)
                           : survey_run(surveyor->plan, surveyor->kind, job, &errand->error);
}

Surveyor *surveyor_new(CostKind kind, unsigned threads, int wake_descriptor)
{
    Surveyor *surveyor = g_new(Surveyor, 1);
    *surveyor = (Surveyor){.kind = kind,
                           .found = g_ptr_array_new_with_free_func((GDestroyNotify)costs_unref),
                           .threads = threads};
    errand_prepare(&surveyor->errand, survey, surveyor, wake_descriptor);
    return surveyor;
}

void surveyor_free(Surveyor *surveyor)
{
    errand_clear(&surveyor->errand);
    costs_unref(surveyor->result);
    costs_unref(surveyor->subject);
    plan_free(surveyor->plan);
    g_ptr_array_unref(surveyor->found);
    g_free(surveyor);
}

bool surveyor_start(Surveyor *surveyor, const Layout *layout, SurveyDepth depth, GError **error)
{
    costs_unref(surveyor->subject);
    surveyor->subject = costs_new(layout->catalog, layout->plan, surveyor->kind);
    plan_free(surveyor->plan);
    surveyor->plan = plan_copy(layout->plan);
    surveyor->depth = depth;
    return (depth == SURVEY_RECALL && !survey_has_cache()) ||
           errand_start(&surveyor->errand, error);
}

bool surveyor_collect(Surveyor *surveyor)
{
    if (!errand_collect(&surveyor->errand))
        return false;
    g_autoptr(Costs) result = g_steal_pointer(&surveyor->result);
    if (result && surveyor->subject && !surveyor->errand.error)
        g_ptr_array_add(surveyor->found, g_steal_pointer(&result));
    if (surveyor->found->len > MOST_KEPT)
        g_ptr_array_remove_index(surveyor->found, 0);
    return true;
}

void surveyor_abandon(Surveyor *surveyor)
{
    surveyor->errand.progress.cancelled = true;
    g_clear_pointer(&surveyor->subject, costs_unref);
}

void surveyor_forget(Surveyor *surveyor)
{
    surveyor_abandon(surveyor);
    surveyor->asked = false;
    g_ptr_array_set_size(surveyor->found, 0);
}

const Costs *surveyor_find(const Surveyor *surveyor, const Catalog *catalog, const Plan *plan)
{
    for (guint i = 0; i < surveyor->found->len; i++)
        if (costs_serve(surveyor->found->pdata[i], catalog, plan))
            return surveyor->found->pdata[i];
    return NULL;
}
