#include "job/job.h"

#include "job/conversion.h"
#include "job/output/atomic_file.h"
#include "job/output/other_shards.h"
#include "job/supply.h"

static bool check_part(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    if (!layout_can_split(layout))
        return status_usage(error,
                            "%s: this plan writes one %s file, which has no parts; drop --part",
                            job->output, layout->target.format->name);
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

static bool open_reuse(ActiveOutput *product, GError **error)
{
    const Job *job = product->job;
    OutputWriter *writer = product->writer;
    if (!plan_text(job->layout->plan, OPTION_REUSE) || writer->sealed)
        return true;
    if (job->stats) {
        const char *idle = "--reuse has no effect, since measuring encodes every tensor";
        if (!warnings_contain(job->warnings, idle))
            warnings_add(job->warnings, "no-effect", "%s", idle);
        return true;
    }
    product->reuse = reuse_open(writer->map, writer->fingerprint.origin, job->warnings, error);
    return product->reuse != NULL;
}

static void take_stock(const ActiveOutput *product)
{
    const Job *job = product->job;
    const OutputWriter *writer = product->writer;
    OutputSummary summary = {.bytes = writer->paths->bytes};
    for (size_t i = writer->first; i < writer->end; i++) {
        const View *view = job->layout->catalog->tensors[i].view;
        summary.weights += view->rows * view->columns;
        summary.resumed_weights += i < writer->resumed ? view->rows * view->columns : 0;
        summary.reused_tensors += reuse_parts(product->reuse, i) != NULL;
    }
    if (writer->inherited) {
        g_autofree char *line = g_strdup_printf(
            "Going on from %s, with %.0f%% written", writer->staging->path,
            100.0 * (double)summary.resumed_weights / (double)MAX(summary.weights, 1));
        progress_tell(job->progress, line);
    }
    if (job->summary)
        *job->summary = summary;
}

static bool open_output(ActiveOutput *product, const Fingerprint *sibling, GError **error)
{
    const Job *job = product->job;
    if (!method_run_check(job->layout, error) || (job->part && !check_part(job, error)) ||
        !(product->writer = writer_open(job, sibling, error)) || !open_reuse(product, error))
        return false;
    other_shards_warn(product->writer->paths, product->writer->map, job);
    take_stock(product);
    return true;
}

/* The outputs share a disk, as a rule. A download may have taken their room. */
static bool check_room(const ActiveOutput *products, size_t count, GError **error)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += paths_bytes_wanted(products[i].writer->paths);
    const OutputWriter *first = products->writer;
    return output_check_room(first->paths->path, first->staging->path, bytes, NULL, error);
}

static bool encodes_anything(const ActiveOutput *product)
{
    for (size_t i = 0; i < product->job->layout->count; i++)
        if (product_encodes(product, i))
            return true;
    return false;
}

static bool treat(ActiveOutput *products, size_t count, GError **error)
{
    const MethodRun *earlier = NULL;
    for (ActiveOutput *product = products; product < products + count; product++) {
        if (!encodes_anything(product))
            continue;
        product->method_run.borrowed = earlier ? method_run_imatrix(earlier) : NULL;
        product->method_run.folder = product->writer ? product->writer->calibration : NULL;
        if (!method_run_start(&product->method_run, product->job, error))
            return false;
        if (method_run_imatrix(&product->method_run))
            earlier = &product->method_run;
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

typedef bool WriterStep(OutputWriter *writer, GError **error);

static bool each_writer(ActiveOutput *products, size_t count, WriterStep *step, GError **error)
{
    for (size_t i = 0; i < count && products[i].writer; i++)
        if (!step(products[i].writer, error))
            return false;
    return true;
}

/* The outputs are opened first, so that nothing is downloaded for a run that would be refused. */
static bool produce(ActiveOutput *products, size_t count, GError **error)
{
    const Job *job = products->job;
    const Model *model = job->layout->catalog->model;
    for (size_t i = 0; job->output && i < count; i++)
        if (!open_output(&products[i], i > 0 ? &products->writer->fingerprint : NULL, error))
            return false;
    if (job->outset.call)
        job->outset.call(job->outset.context);
    g_autoptr(HubStream) stream = NULL;
    if (!supply_weights(job, &stream, error) ||
        (job->output && !check_room(products, count, error)) ||
        !each_writer(products, count, writer_start, error) || !treat(products, count, error))
        return false;
    for (size_t i = 0; i < count && products[i].writer; i++)
        staging_drop_earlier(products[i].writer->staging);
    return conversion_run(products, count, error) && hub_stream_verify(stream, error) &&
           check_unchanged(model, error) && each_writer(products, count, writer_commit, error);
}

bool job_run_together(const Job *jobs, size_t count, GError **error)
{
    g_autofree ActiveOutput *products = g_new0(ActiveOutput, count);
    for (size_t i = 0; i < count; i++) {
        g_assert(!layout_is_provisional(jobs[i].layout));
        products[i].job = &jobs[i];
    }
    GError *failure = NULL;
    bool done = produce(products, count, &failure), told = false;
    for (size_t i = count; i-- > 0;) {
        method_run_clear(&products[i].method_run);
        reuse_free(products[i].reuse);
    }
    for (size_t i = 0; i < count && products[i].writer; i++) {
        /* After a failure a finished output keeps its journal, so that the rerun knows it. */
        bool stays = !done && writer_is_worth_keeping(products[i].writer, failure);
        if (stays && !told)
            writer_tell_kept(products[i].writer, failure);
        told |= stays;
        writer_close(products[i].writer, stays);
    }
    if (failure)
        g_propagate_error(error, failure);
    return done;
}
