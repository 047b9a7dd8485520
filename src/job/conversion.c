#include "job/conversion.h"

#include "base/workers.h"
#include "job/output/flusher.h"
#include "job/slice_output.h"

typedef struct {
    ActiveOutput *products;
    size_t count;
    size_t first; /* the tensor that the slicing starts from */
    Slicing *slicing;
    JournalFlusher *flusher; /* or NULL */
    pthread_mutex_t stats_lock;
} ConversionPass;

static bool is_its_own(const OutputWriter *writer, size_t tensor)
{
    return tensor >= writer->first && tensor < writer->end;
}

static bool lacks_bytes(const ActiveOutput *product, size_t tensor)
{
    const OutputWriter *writer = product->writer;
    return writer && is_its_own(writer, tensor) && tensor >= writer->resumed;
}

static bool lacks_figures(const ActiveOutput *product, size_t tensor)
{
    const OutputWriter *writer = product->writer;
    return product->job->stats &&
           (!writer || (is_its_own(writer, tensor) && !writer->measured[tensor]));
}

static bool product_lacks(const ActiveOutput *product, size_t tensor)
{
    return lacks_bytes(product, tensor) || lacks_figures(product, tensor);
}

bool product_encodes(const ActiveOutput *product, size_t tensor)
{
    return product_lacks(product, tensor) && !reuse_parts(product->reuse, tensor);
}

static bool start(const ActiveOutput *product, size_t tensor, TensorEncoding *encoding,
                  Scratch *scratch, GError **error)
{
    return encoding_start(encoding, product->method_run.encoder, tensor,
                          product->job->layout->tensors[tensor].type, scratch, error);
}

static bool observe_ranges(void *context, size_t index, unsigned worker G_GNUC_UNUSED,
                           GError **error)
{
    const ConversionPass *conversion = context;
    size_t tensor = conversion->first + index;
    TensorEncoding encoding;
    Scratch scratch = {0};
    bool done = true;
    for (size_t i = 0; done && i < conversion->count; i++)
        done = !product_encodes(&conversion->products[i], tensor) ||
               start(&conversion->products[i], tensor, &encoding, &scratch, error);
    scratch_clear(&scratch);
    return done;
}

typedef struct {
    const OutputWriter *writer;
    size_t tensor;
} PartDestination;

static bool write_part(void *context, size_t part, uint64_t offset, const void *bytes, size_t size,
                       GError **error)
{
    const PartDestination *to = context;
    return writer_write(to->writer, to->tensor, part, offset, bytes, size, error);
}

/* Spans that are written differ from those that are only measured, and a tensor's figures must
 * come from one kind. */
static bool drop_part(void *context G_GNUC_UNUSED, size_t part G_GNUC_UNUSED,
                      uint64_t offset G_GNUC_UNUSED, const void *bytes G_GNUC_UNUSED,
                      size_t size G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    return true;
}

static bool make_slice(const ActiveOutput *product, size_t tensor, Slice slice, Scratch *scratch,
                       ErrorStats *stats, GError **error)
{
    bool writes = lacks_bytes(product, tensor);
    if (!writes && !stats)
        return true;
    PartWriter writer = {writes ? write_part : drop_part,
                         &(PartDestination){product->writer, tensor}};
    const StoredPart *old = reuse_parts(product->reuse, tensor);
    if (old)
        return slice_output_copied(old, product->job->layout->catalog->tensors[tensor].view->rows,
                                   slice, &writer, error);
    TensorEncoding encoding;
    return start(product, tensor, &encoding, scratch, error) &&
           (product->writer ? slice_output_encoded(&encoding, slice, scratch, stats, &writer, error)
                            : encoding_run(&encoding, slice, scratch, stats, error));
}

static bool run_slice(void *context, size_t index, Slice slice, Scratch *scratch,
                      ErrorStats *unasked G_GNUC_UNUSED, GError **error)
{
    ConversionPass *conversion = context;
    size_t tensor = conversion->first + index;
    if (conversion->flusher && flusher_has_failed(conversion->flusher))
        return status_cancel(error);
    scratch->sharing = conversion->count > 1;
    scratch->held = NULL;
    for (size_t i = 0; i < conversion->count; i++) {
        const ActiveOutput *product = &conversion->products[i];
        bool measures = lacks_figures(product, tensor);
        ErrorStats stats = {0};
        if (!make_slice(product, tensor, slice, scratch, measures ? &stats : NULL, error))
            return false;
        if (!measures)
            continue;
        pthread_mutex_lock(&conversion->stats_lock);
        stats_merge(&product->job->stats[tensor], &stats);
        pthread_mutex_unlock(&conversion->stats_lock);
    }
    return true;
}

static bool record(void *context, GError **error)
{
    const ConversionPass *conversion = context;
    size_t end = conversion->first + slicing_frontier(conversion->slicing);
    for (size_t i = 0; i < conversion->count; i++)
        if (!writer_record(conversion->products[i].writer, end, error))
            return false;
    return true;
}

/* What was finished is recorded after a failure too, if the disk will take it. */
static bool run_journalled(ConversionPass *conversion, Progress *progress, GError **error)
{
    if (!(conversion->flusher = flusher_start(record, conversion, error)))
        return false;
    g_autoptr(GError) failure = NULL;
    bool done = slicing_run(conversion->slicing, run_slice, conversion, NULL, progress, &failure);
    if (!flusher_stop(conversion->flusher, error))
        return false;
    if (!done)
        g_propagate_error(error, g_steal_pointer(&failure));
    return record(conversion, done ? error : NULL) && done;
}

static bool any_lacks(const ConversionPass *conversion, size_t tensor)
{
    for (size_t i = 0; i < conversion->count; i++)
        if (product_lacks(&conversion->products[i], tensor))
            return true;
    return false;
}

bool conversion_run(ActiveOutput *products, size_t count, GError **error)
{
    const Job *job = products->job;
    const Layout *layout = job->layout;
    ConversionPass conversion = {products, count, .stats_lock = PTHREAD_MUTEX_INITIALIZER};
    size_t end = layout->count;
    while (conversion.first < end && !any_lacks(&conversion, conversion.first))
        conversion.first++;
    while (end > conversion.first && !any_lacks(&conversion, end - 1))
        end--;
    size_t tensors = end - conversion.first;
    g_autofree const View **views = g_new(const View *, tensors);
    for (size_t i = 0; i < tensors; i++)
        views[i] = layout->catalog->tensors[conversion.first + i].view;
    g_autoptr(Slicing) slicing = conversion.slicing = slicing_new(views, tensors, job->threads);
    /* Surveys come first, a tensor to a thread, so that no two threads make the same one. A stream
     * leaves each until its tensor is at hand. */
    return (layout_streams(layout) || workers_run(job->threads, tensors, observe_ranges,
                                                  &conversion, job->progress, error)) &&
           (products->writer
                ? run_journalled(&conversion, job->progress, error)
                : slicing_run(slicing, run_slice, &conversion, NULL, job->progress, error));
}
