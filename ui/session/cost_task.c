#include "session/cost_task.h"

enum { MAX_KEPT = 8 };

static void measure(void *argument)
{
    CostTask *task = argument;
    BackgroundTask *background = &task->background;
    Job job = {.threads = task->threads,
               .progress = &background->progress,
               .warnings = background->warnings};
    task->result = task->lookup == LOOKUP_CACHE
                       ? job_cached_plan_costs(&job, task->plan)
                       : job_measure_plan_costs(&job, task->plan, task->kind, &background->error);
}

CostTask *cost_task_new(CostKind kind, unsigned threads, int wake_descriptor)
{
    CostTask *task = g_new(CostTask, 1);
    *task = (CostTask){.kind = kind,
                       .found = g_ptr_array_new_with_free_func((GDestroyNotify)costs_unref),
                       .threads = threads};
    task_init(&task->background, TASK_MEASUREMENT, measure, task, wake_descriptor);
    return task;
}

void cost_task_free(CostTask *task)
{
    task_clear(&task->background);
    costs_unref(task->result);
    costs_unref(task->key);
    plan_free(task->plan);
    g_ptr_array_unref(task->found);
    g_free(task);
}

bool cost_task_start(CostTask *task, const Layout *layout, CostLookup lookup, GError **error)
{
    costs_unref(task->key);
    task->key = costs_new(layout->catalog, layout->plan, task->kind);
    plan_free(task->plan);
    task->plan = plan_copy(layout->plan);
    task->lookup = lookup;
    return (lookup == LOOKUP_CACHE && !sensitivity_cache_exists()) ||
           task_start(&task->background, error);
}

bool cost_task_collect(CostTask *task)
{
    if (!task_collect(&task->background))
        return false;
    g_autoptr(Costs) result = g_steal_pointer(&task->result);
    if (result && task->key && !task->background.error)
        g_ptr_array_add(task->found, g_steal_pointer(&result));
    if (task->found->len > MAX_KEPT)
        g_ptr_array_remove_index(task->found, 0);
    return true;
}

void cost_task_abandon(CostTask *task)
{
    task->background.progress.cancelled = true;
    g_clear_pointer(&task->key, costs_unref);
}

void cost_task_forget(CostTask *task)
{
    cost_task_abandon(task);
    task->asked = false;
    g_ptr_array_set_size(task->found, 0);
}

const Costs *cost_task_find(const CostTask *task, const Catalog *catalog, const Plan *plan)
{
    for (guint i = 0; i < task->found->len; i++)
        if (costs_serve(task->found->pdata[i], catalog, plan))
            return task->found->pdata[i];
    return NULL;
}
