/* A run, in order: open and lock every output; fetch the weights; start the journals; run each
 * output's method; make one pass over each export; give the finished files their names. */
#include "job/job.h"

#include "job/conversion.h"
#include "job/output/atomic_file.h"
#include "job/output/other_shards.h"
#include "job/projector_output.h"

static bool check_part(const Job *job, const JobOutput *output, GError **error)
{
    const Layout *layout = output->layout;
    if (!layout_can_split(layout))
        return status_usage(error,
                            "%s: this plan writes one %s file, which has no parts; drop --part",
                            output->path, layout->target.format->name);
    if (layout_refines(layout))
        return status_usage(
            error,
            "%s runs the whole model for one plan, each block on the results of those before, so "
            "it cannot be split into parts; convert on one machine with --shards, or drop that",
            layout->method->run ? text_short("--method %s", layout_method(layout)).text
                                : "finding static activation scales");
    if (layout_calibrates(layout) && !layout_calibrates_briefly(layout))
        warnings_add(job->warnings, "parts-calibrate",
                     "every part calibrates for itself; quantplan calibrate does it once, for "
                     "--imatrix");
    return true;
}

static bool open_reuse(const Job *job, ActiveOutput *output, GError **error)
{
    const OutputWriter *writer = output->writer;
    if (!plan_text(output->layout->plan, OPTION_REUSE) || writer->sealed)
        return true;
    if (output->stats) {
        const char *text = "--reuse has no effect, since measuring encodes every tensor";
        if (!warnings_contain(job->warnings, text))
            warnings_add(job->warnings, "no-effect", "%s", text);
        return true;
    }
    output->reuse = reuse_open(writer->map, writer->fingerprint.origin, job->warnings, error);
    return output->reuse != NULL;
}

static bool open_output(const Job *job, JobOutput *output, ActiveOutput *active,
                        const Fingerprint *sibling, GError **error)
{
    if (!method_run_check(output->layout, error) ||
        (job_part(job, output) && !check_part(job, output, error)))
        return false;
    active->writer = writer_open(job, output, sibling, error);
    if (!active->writer || !open_reuse(job, active, error))
        return false;
    const OutputWriter *writer = active->writer;
    other_shards_warn(writer->paths, writer->map, job);

    output->bytes = writer->paths->bytes;
    for (size_t i = writer->first; i < writer->end; i++) {
        const View *view = output->layout->catalog->tensors[i].view;
        output->weights += view->rows * view->columns;
        output->resumed_weights += i < writer->resumed ? view->rows * view->columns : 0;
        output->reused_tensors += reuse_parts(active->reuse, i) != NULL;
    }
    if (writer->resumes) {
        g_autofree char *line = g_strdup_printf(
            "Resuming from %s, with %.0f%% written", writer->staging->path,
            100.0 * (double)output->resumed_weights / (double)MAX(output->weights, 1));
        progress_tell(job->progress, line);
    }
    return true;
}

/* The outputs share a disk, as a rule. A download may have taken their room. */
static bool check_room(const ActiveOutput *outputs, size_t count, GError **error)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += paths_bytes_wanted(outputs[i].writer->paths);
    const OutputWriter *first = outputs->writer;
    return output_check_room(first->paths->path, first->staging->path, bytes, NULL, error);
}

/* The number of outputs, from `first` on, that share its catalog and so one pass. */
static size_t pass_length(const Job *job, size_t first)
{
    size_t end = first + 1;
    while (end < job->count &&
           job->outputs[end].layout->catalog == job->outputs[first].layout->catalog)
        end++;
    return end - first;
}

static bool encodes_anything(const ActiveOutput *output)
{
    for (size_t i = 0; i < output->layout->count; i++)
        if (output_encodes(output, i))
            return true;
    return false;
}

/* For the outputs of one pass. The first to make an importance matrix lends it to the rest. */
static bool run_methods(const Job *job, ActiveOutput *outputs, size_t count, GError **error)
{
    const Imatrix *imatrix = NULL;
    for (ActiveOutput *output = outputs; output < outputs + count; output++) {
        if (!encodes_anything(output))
            continue;
        MethodRun *run = &output->method_run;
        run->borrowed = imatrix;
        run->checkpoint_folder = output->writer ? output->writer->paths->calibration : NULL;
        if (!method_run_start(run, job, output->layout, error))
            return false;
        if (run->made)
            imatrix = run->made;
    }
    return true;
}

static bool check_unchanged(const Model *model, GError **error)
{
    for (guint i = 0; i < model->inputs->len; i++) {
        const Input *input = model->inputs->pdata[i];
        if (!input_has_changed(input))
            continue;
        status_set(error, STATUS_STALE,
                   "%s: changed while it was being converted; run again once it is complete",
                   input->path);
        return false;
    }
    return true;
}

static bool run_steps(Job *job, ActiveOutput *active, GError **error)
{
    const Layout *first = job->outputs->layout;
    size_t written = job->outputs->path ? job->count : 0;
    /* The outputs are opened first, so that nothing is downloaded for a run that is refused. */
    for (size_t i = 0; i < written; i++) {
        const Fingerprint *sibling = i > 0 ? &active->writer->fingerprint : NULL;
        if (!open_output(job, &job->outputs[i], &active[i], sibling, error))
            return false;
    }
    projector_outputs_warn_of_spared(job);
    if (job->on_open)
        job->on_open(job->context);

    g_autoptr(HubStream) stream = NULL;
    if (!supply_weights(job, first, &stream, error) ||
        (written > 0 && !check_room(active, written, error)))
        return false;
    for (size_t i = 0; i < written; i++)
        if (!writer_start(active[i].writer, error))
            return false;
    for (size_t i = 0; i < job->count; i += pass_length(job, i))
        if (!run_methods(job, active + i, pass_length(job, i), error))
            return false;
    for (size_t i = 0; i < written; i++)
        staging_drop_earlier(active[i].writer->staging);

    for (size_t i = 0; i < job->count; i += pass_length(job, i))
        if (!conversion_run(job, active + i, pass_length(job, i), error))
            return false;
    if (!hub_stream_verify(stream, error) || !check_unchanged(first->catalog->model, error))
        return false;
    for (size_t i = 0; i < written; i++)
        if (!writer_commit(active[i].writer, error))
            return false;
    return true;
}

bool job_run(Job *job, GError **error)
{
    projector_outputs_spare_existing(job);
    g_autofree ActiveOutput *active = g_new0(ActiveOutput, job->count);
    for (size_t i = 0; i < job->count; i++) {
        const JobOutput *output = &job->outputs[i], *first = job->outputs;
        g_assert(!layout_is_provisional(output->layout) && !output->path == !first->path);
        g_assert(output->layout->catalog->model == first->layout->catalog->model);
        active[i] = (ActiveOutput){.layout = output->layout, .stats = output->stats};
    }
    GError *failure = NULL;
    bool done = run_steps(job, active, &failure);

    for (size_t i = job->count; i-- > 0;) {
        method_run_clear(&active[i].method_run);
        reuse_free(active[i].reuse);
    }
    bool told = false;
    for (size_t i = 0; i < job->count && active[i].writer; i++) {
        /* After a failure a finished output keeps its journal, so that the rerun knows it. */
        bool stays = !done && writer_is_worth_keeping(active[i].writer, failure);
        if (stays && !told)
            writer_tell_kept(active[i].writer, failure);
        told |= stays;
        writer_close(active[i].writer, stays);
    }
    if (failure)
        g_propagate_error(error, failure);
    return done;
}
