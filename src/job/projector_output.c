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

static bool takes_projectors(const Job *job)
{
    return job->outputs->path && job->part <= 1;
}

void projector_outputs_add(Job *job)
{
    if (!takes_projectors(job))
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
        if (stays(job, output))
            g_free(output->path);
        else
            job->outputs[kept++] = *output;
    }
    job->count = kept;
}

bool job_writes_projector(const Job *job, const Layout *layout)
{
    for (size_t i = 0; i < job->count; i++)
        if (job->outputs[i].text_layout == layout)
            return true;
    return false;
}

bool job_spares_projector(const Job *job, const Layout *layout)
{
    return layout->projector && takes_projectors(job) && !job_writes_projector(job, layout);
}

void projector_outputs_warn_of_spared(const Job *job)
{
    for (const JobOutput *output = job->outputs; output < job->outputs + job->count; output++) {
        if (!job_spares_projector(job, output->layout))
            continue;
        g_autofree char *path = job_projector_path(output->layout, output->path);
        warnings_add(job->warnings, "projector-exists",
                     "%s: exists, so it stays and no projector is written; %s, add --force to "
                     "replace it",
                     path,
                     output->layout->catalog->projector.adapted
                         ? "unless it has the LoRA's changes to the encoders"
                         : "if it is another model's");
    }
}
