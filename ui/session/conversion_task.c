#include "session/conversion_task.h"

#include "model/fetch.h"

bool conversion_job(Job *job, const Workspace *workspace, const char *path, GPtrArray *warnings,
                    GError **error)
{
    const Layout *layout = workspace->layout;
    *job =
        (Job){.threads = workspace->threads, .warnings = warnings, .manifest = workspace->manifest};
    return job_add_plan(job, layout, path, plan_has_several_types(layout->plan), error);
}

static void convert(void *argument)
{
    ConversionTask *task = argument;
    if (task->path)
        job_run(&task->job, &task->background.error);
    else
        model_fetch(task->model, &task->background.progress, &task->background.error);
}

ConversionTask *conversion_task_start(const Workspace *workspace, const char *path, bool replace,
                                      GError **error)
{
    ConversionTask *task = g_new(ConversionTask, 1);
    *task = (ConversionTask){.model = workspace->catalog->model, .path = g_strdup(path)};
    BackgroundTask *background = &task->background;
    task_init(background, TASK_CONVERSION, convert, task, workspace->wake_descriptor);
    bool ready = !path || conversion_job(&task->job, workspace, path, background->warnings, error);
    task->job.replace = replace;
    task->job.progress = &background->progress;
    task->job.on_open = task_post_warnings;
    task->job.context = background;
    if (!ready || !task_start(background, error))
        g_clear_pointer(&task, conversion_task_free);
    return task;
}

void conversion_task_free(ConversionTask *task)
{
    task_clear(&task->background);
    job_clear(&task->job);
    g_free(task->path);
    g_free(task);
}
