#include "job/conversion.h"

#include "base/workers.h"
#include "job/output/flusher.h"
#include "job/slice_output.h"

typedef struct {
    const ActiveOutput *outputs;
    size_t count;
    size_t first; /* the tensor that the slicing starts from */
    Slicing *slicing;
    JournalFlusher *flusher; /* or NULL */
    pthread_mutex_t stats_lock;
} ConversionPass;

static bool is_in_own_shards(const OutputWriter *writer, size_t tensor)
{
    return tensor >= writer->first && tensor < writer->end;
}

static bool lacks_bytes(const ActiveOutput *output, size_t tensor)
{
    const OutputWriter *writer = output->writer;
    return writer && is_in_own_shards(writer, tensor) && tensor >= writer->resumed;
}

static bool lacks_stats(const ActiveOutput *output, size_t tensor)
{
    const OutputWriter *writer = output->writer;
    return output->stats &&
           (!writer || (is_in_own_shards(writer, tensor) && !writer->measured[tensor]));
}

static bool output_lacks(const ActiveOutput *output, size_t tensor)
{
    return lacks_bytes(output, tensor) || lacks_stats(output, tensor);
}

bool output_encodes(const ActiveOutput *output, size_t tensor)
{
    return output_lacks(output, tensor) && !reuse_parts(output->reuse, tensor);
}

static bool start(const ActiveOutput *output, size_t tensor, TensorEncoding *encoding,
                  Scratch *scratch, GError **error)
{
    return encoding_start(encoding, output->method_run.encoder, tensor,
                          output->layout->tensors[tensor].type, scratch, error);
}

static bool observe_ranges(void *context, size_t index, unsigned worker G_GNUC_UNUSED,
                           GError **error)
{
    const ConversionPass *pass = context;
    size_t tensor = pass->first + index;
    TensorEncoding encoding;
    Scratch scratch = {0};
    bool done = true;
    for (size_t i = 0; done && i < pass->count; i++)
        done = !output_encodes(&pass->outputs[i], tensor) ||
               start(&pass->outputs[i], tensor, &encoding, &scratch, error);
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

/* Spans that are written differ from those that are only measured, and a tensor's statistics must
 * come from one kind. */
static bool drop_part(void *context G_GNUC_UNUSED, size_t part G_GNUC_UNUSED,
                      uint64_t offset G_GNUC_UNUSED, const void *bytes G_GNUC_UNUSED,
                      size_t size G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    return true;
}

static bool make_slice(const ActiveOutput *output, size_t tensor, Slice slice, Scratch *scratch,
                       ErrorStats *stats, GError **error)
{
    bool writes = lacks_bytes(output, tensor);
    if (!writes && !stats)
        return true;
    PartWriter writer = {writes ? write_part : drop_part,
                         &(PartDestination){output->writer, tensor}};
    const StoredPart *old = reuse_parts(output->reuse, tensor);
    if (old)
        return slice_output_copied(old, output->layout->catalog->tensors[tensor].view->rows, slice,
                                   &writer, error);
    TensorEncoding encoding;
    if (!start(output, tensor, &encoding, scratch, error))
        return false;
    return output->writer ? slice_output_encoded(&encoding, slice, scratch, stats, &writer, error)
                          : encoding_run(&encoding, slice, scratch, stats, error);
}

static bool run_slice(void *context, size_t index, Slice slice, Scratch *scratch,
                      ErrorStats *unasked G_GNUC_UNUSED, GError **error)
{
    ConversionPass *pass = context;
    size_t tensor = pass->first + index;
    if (pass->flusher && flusher_has_failed(pass->flusher))
        return status_cancel(error);
    scratch->sharing = pass->count > 1;
    scratch->held = NULL;
    for (size_t i = 0; i < pass->count; i++) {
        const ActiveOutput *output = &pass->outputs[i];
        bool measures = lacks_stats(output, tensor);
        ErrorStats stats = {0};
        if (!make_slice(output, tensor, slice, scratch, measures ? &stats : NULL, error))
            return false;
        if (!measures)
            continue;
        pthread_mutex_lock(&pass->stats_lock);
        stats_merge(&output->stats[tensor], &stats);
        pthread_mutex_unlock(&pass->stats_lock);
    }
    return true;
}

static bool record(void *context, GError **error)
{
    const ConversionPass *pass = context;
    size_t end = pass->first + slicing_frontier(pass->slicing);
    for (size_t i = 0; i < pass->count; i++)
        if (!writer_record(pass->outputs[i].writer, end, error))
            return false;
    return true;
}

/* What was finished is recorded after a failure too, if the disk will take it. */
static bool run_journalled(ConversionPass *pass, Progress *progress, GError **error)
{
    pass->flusher = flusher_start(record, pass, error);
    if (!pass->flusher)
        return false;
    g_autoptr(GError) failure = NULL;
    bool done = slicing_run(pass->slicing, run_slice, pass, NULL, progress, &failure);
    if (!flusher_stop(pass->flusher, error))
        return false;
    if (!done)
        g_propagate_error(error, g_steal_pointer(&failure));
    return record(pass, done ? error : NULL) && done;
}

static bool any_lacks(const ConversionPass *pass, size_t tensor)
{
    for (size_t i = 0; i < pass->count; i++)
        if (output_lacks(&pass->outputs[i], tensor))
            return true;
    return false;
}

bool conversion_run(const Job *job, const ActiveOutput *outputs, size_t count, GError **error)
{
    const Layout *layout = outputs->layout;
    ConversionPass pass = {outputs, count, .stats_lock = PTHREAD_MUTEX_INITIALIZER};
    size_t end = layout->count;
    while (pass.first < end && !any_lacks(&pass, pass.first))
        pass.first++;
    while (end > pass.first && !any_lacks(&pass, end - 1))
        end--;
    size_t tensors = end - pass.first;
    g_autofree const View **views = g_new(const View *, tensors);
    for (size_t i = 0; i < tensors; i++)
        views[i] = layout->catalog->tensors[pass.first + i].view;
    g_autoptr(Slicing) slicing = slicing_new(views, tensors, job->threads);
    pass.slicing = slicing;
    /* Ranges are observed first, a tensor to a thread, so that no two threads observe the same one.
     * A stream leaves each until its tensor is at hand. */
    if (!layout_streams(layout) &&
        !workers_run(job->threads, tensors, observe_ranges, &pass, job->progress, error))
        return false;
    return outputs->writer ? run_journalled(&pass, job->progress, error)
                           : slicing_run(slicing, run_slice, &pass, NULL, job->progress, error);
}
