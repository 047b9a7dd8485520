#include "job/projector_output.h"

#include "job/output/paths.h"
#include "job/output/staging.h"

#include <string.h>

char *job_projector_path(const Layout *layout, const char *path)
{
    g_autofree char *whole = paths_whole_name(layout, path);
    const char *slash = strrchr(whole, '/');
    const char *name = slash ? slash + 1 : whole;
    return g_strdup_printf("%.*smmproj-%s", (int)(name - whole), whole, name);
}

void projector_outputs_add(Job *job)
{
    if (!job->outputs->path || job->part > 1)
        return;
    for (size_t i = 0, models = job->count; i < models; i++) {
        const Layout *layout = job->outputs[i].layout;
        if (!layout->projector)
            continue;
        job_add_output(job, layout->projector, NULL, false);
        JobOutput *added = &job->outputs[job->count - 1];
        added->text_layout = layout;
        added->path = job_projector_path(layout, job->outputs[i].path);
    }
}

/* A sealed journal shows that the file is an unfinished run's own, which this run completes. */
static bool stays(const Job *job, const JobOutput *output)
{
    if (!output->text_layout || job->replace || layout_stated_projector_type(output->text_layout) ||
        !job_output_is_taken(output->layout, output->path))
        return false;
    g_autoptr(OutputPaths) paths = paths_new(output->layout, output->path, 0);
    g_auto(Journal) journal = staging_peek(paths->staging);
    return !journal.sealed;
}

void projector_outputs_spare_existing(Job *job)
{
    size_t kept = 0;
    for (size_t i = 0; i < job->count; i++) {
        JobOutput *output = &job->outputs[i];
        if (!stays(job, output)) {
            job->outputs[kept++] = *output;
            continue;
        }
        warnings_add(job->warnings, "projector-exists",
                     "%s: exists, so it stays and no projector is written; if it is another "
                     "model's, add --force to replace it",
                     output->path);
        g_free(output->path);
    }
    job->count = kept;
}
