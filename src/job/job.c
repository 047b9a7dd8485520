#include "job/job.h"

#include "job/conversion.h"
#include "job/output/atomic_file.h"
#include "job/output/other_shards.h"
#include "job/supply.h"
#include "methods/refine.h"

static bool check_part(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    if (!layout_can_split(layout))
        return status_usage(error,
                            "%s: this plan writes one %s file, which has no parts; drop --part",
                            job->output, layout->target.format->name);
    if (refine_is_needed(layout))
        return status_usage(
            error,
            "%s runs the whole model for one plan, each block on the results of those before, so "
            "it cannot be split into parts; convert on one machine with --shards, or drop that",
            layout->awq || layout->feedback ? text_short("--method %s", layout_method(layout)).text
                                            : "finding static activation scales");
    if (layout->calibrates && !layout_calibrates_briefly(layout))
        warnings_add(job->warnings,
                     "every part calibrates for itself; quantplan calibrate does it once, for "
                     "--imatrix");
    return true;
}

static bool open_reuse(Product *product, GError **error)
{
    const Job *job = product->job;
    Delivery *delivery = product->delivery;
    if (!plan_text(job->layout->plan, OPTION_REUSE) || delivery->sealed)
        return true;
    if (job->stats) {
        const char *idle = "--reuse has no effect, since measuring encodes every tensor";
        if (!g_ptr_array_find_with_equal_func(job->warnings, idle, g_str_equal, NULL))
            warnings_add(job->warnings, "%s", idle);
        return true;
    }
    product->reuse =
        reuse_open(delivery->placing, delivery->fingerprint.origin, job->warnings, error);
    return product->reuse != NULL;
}

static void take_stock(const Product *product)
{
    const Job *job = product->job;
    const Delivery *delivery = product->delivery;
    Receipt receipt = {.bytes = delivery->site->bytes};
    for (size_t i = delivery->first; i < delivery->end; i++) {
        const View *view = job->layout->catalog->tensors[i].view;
        receipt.weights += view->rows * view->columns;
        receipt.resumed_weights += i < delivery->resumed ? view->rows * view->columns : 0;
        receipt.reused_tensors += reuse_parts(product->reuse, i) != NULL;
    }
    if (delivery->inherited) {
        g_autofree char *line = g_strdup_printf(
            "Going on from %s, with %.0f%% written", delivery->stage->path,
            100.0 * (double)receipt.resumed_weights / (double)MAX(receipt.weights, 1));
        progress_tell(job->progress, line);
    }
    if (job->receipt)
        *job->receipt = receipt;
}

static bool open_output(Product *product, const Fingerprint *sibling, GError **error)
{
    const Job *job = product->job;
    if (!treatment_check(job->layout, error) || (job->part && !check_part(job, error)) ||
        !(product->delivery = delivery_open(job, sibling, error)) || !open_reuse(product, error))
        return false;
    neighbours_warn(product->delivery->site, product->delivery->placing, job);
    take_stock(product);
    return true;
}

/* The outputs share a disk, as a rule. A download may have taken their room. */
static bool check_room(const Product *products, size_t count, GError **error)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += site_bytes_wanted(products[i].delivery->site);
    const Delivery *first = products->delivery;
    return output_check_room(first->site->path, first->stage->path, bytes, NULL, error);
}

static bool encodes_anything(const Product *product)
{
    for (size_t i = 0; i < product->job->layout->count; i++)
        if (product_encodes(product, i))
            return true;
    return false;
}

static bool treat(Product *products, size_t count, GError **error)
{
    const Treatment *earlier = NULL;
    for (Product *product = products; product < products + count; product++) {
        if (!encodes_anything(product))
            continue;
        product->treatment.borrowed = earlier ? treatment_imatrix(earlier) : NULL;
        product->treatment.folder = product->delivery ? product->delivery->calibration : NULL;
        if (!treatment_start(&product->treatment, product->job, error))
            return false;
        if (treatment_imatrix(&product->treatment))
            earlier = &product->treatment;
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

typedef bool DeliveryStep(Delivery *delivery, GError **error);

static bool each_delivery(Product *products, size_t count, DeliveryStep *step, GError **error)
{
    for (size_t i = 0; i < count && products[i].delivery; i++)
        if (!step(products[i].delivery, error))
            return false;
    return true;
}

/* The outputs are opened first, so that nothing is downloaded for a run that would be refused. */
static bool produce(Product *products, size_t count, GError **error)
{
    const Job *job = products->job;
    const Model *model = job->layout->catalog->model;
    for (size_t i = 0; job->output && i < count; i++)
        if (!open_output(&products[i], i > 0 ? &products->delivery->fingerprint : NULL, error))
            return false;
    if (job->outset.call)
        job->outset.call(job->outset.context);
    g_autoptr(Stream) stream = NULL;
    if (!supply_weights(job, &stream, error) ||
        (job->output && !check_room(products, count, error)) ||
        !each_delivery(products, count, delivery_start, error) || !treat(products, count, error))
        return false;
    for (size_t i = 0; i < count && products[i].delivery; i++)
        stage_drop_earlier(products[i].delivery->stage);
    return conversion_run(products, count, error) && stream_verify(stream, error) &&
           check_unchanged(model, error) && each_delivery(products, count, delivery_commit, error);
}

bool job_run_together(const Job *jobs, size_t count, GError **error)
{
    g_autofree Product *products = g_new0(Product, count);
    for (size_t i = 0; i < count; i++) {
        g_assert(!layout_is_provisional(jobs[i].layout));
        products[i].job = &jobs[i];
    }
    GError *failure = NULL;
    bool done = produce(products, count, &failure), told = false;
    for (size_t i = count; i-- > 0;) {
        treatment_clear(&products[i].treatment);
        reuse_free(products[i].reuse);
    }
    for (size_t i = 0; i < count && products[i].delivery; i++) {
        /* After a failure a finished output keeps its journal, so that the rerun knows it. */
        bool stays = !done && delivery_is_worth_keeping(products[i].delivery, failure);
        if (stays && !told)
            delivery_tell_kept(products[i].delivery, failure);
        told |= stays;
        delivery_close(products[i].delivery, stays);
    }
    if (failure)
        g_propagate_error(error, failure);
    return done;
}
