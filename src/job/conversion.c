#include "job/conversion.h"

#include "base/workers.h"
#include "container/header.h"
#include "encode/encoding.h"
#include "model/fetch.h"
#include "model/side_scales.h"
#include "model/tied_head.h"

#include <poll.h>
#include <unistd.h>

bool supply_weights(const Job *job, const Layout *layout, HubStream **stream, GError **error)
{
    const Model *model = layout->catalog->model;
    if (!layout_streams(layout))
        return model_fetch(model, job->progress, error) &&
               tied_head_verify(model, job->threads, job->progress, error);
    uint64_t memory = STREAM_DEFAULT_MEMORY;
    if (plan_text(layout->plan, OPTION_MEMORY))
        text_parse_bytes(plan_text(layout->plan, OPTION_MEMORY), &memory);
    if (!model_fetch_companions(model, job->progress, error) ||
        !tied_head_verify(model, job->threads, job->progress, error))
        return false;
    *stream =
        hub_stream_open(model->hub, model->inputs, memory, job->progress, job->warnings, error);
    return *stream != NULL;
}

/* A span has about this many weights, to make each write worth its system call: the second where
 * its rows are scattered over the file. */
enum { SPAN = 1 << 19, TALL_SPAN = 1 << 22 };

/* Copies the slice's share of each of MAX_PARTS parts, where the tensor has that many rows. */
static bool copy_slice(const StoredPart *parts, uint64_t rows, Slice slice,
                       const PartWriter *writer, GError **error)
{
    size_t written = 0;
    for (const StoredPart *part = parts; part < parts + MAX_PARTS; part++) {
        if (!part->input)
            continue;
        uint64_t size = stored_tensor_bytes(&part->tensor), per_row = size / rows + 1;
        uint64_t begin = MIN(slice.first_row * per_row, size);
        size_t length = MIN(slice.rows * per_row, size - begin);
        g_autofree void *bytes = g_malloc(length);
        if (!part_read(part, begin, bytes, length, error) ||
            !part_write(writer, written++, begin, bytes, length, error))
            return false;
    }
    return true;
}

/* The parts of GGUF's NVFP4 after its blocks. All experts of a stack get the one scale. */
static bool write_side_scales(const TensorEncoding *encoding, const PartWriter *writer,
                              GError **error)
{
    const Parts *parts = &encoding->storage.parts;
    const SideScales *stored = side_scales_of(encoding->tensor->view);
    for (size_t part = 1; part < parts->count; part++) {
        size_t count = parts->parts[part].shape.dims[0];
        g_autofree float *values = g_new(float, count);
        for (size_t i = 0; i < count; i++)
            values[i] = encoding->shared.scale;
        if ((stored && !view_read(stored->sides[part - 1], 0, count, values, error)) ||
            !part_write(writer, part, 0, values, count * sizeof *values, error))
            return false;
    }
    return true;
}

static bool write_slice(const TensorEncoding *encoding, Slice slice, const Scratch *scratch,
                        const PartWriter *writer, GError **error)
{
    const TensorStorage *storage = &encoding->storage;
    const View *view = encoder_view(encoding->tensor, storage->type);
    if (storage->copied)
        return copy_slice(encoding->tensor->view->layer->parts, encoding->tensor->view->rows, slice,
                          writer, error);
    if (storage->type->kind == TYPE_KIND_SCALED)
        return scratch->span.count == 0 ||
               encoding->encoder->target.format->pack(&storage->scheme, &view->shape,
                                                      &scratch->span, writer, error);
    uint64_t row_bytes = type_bytes(storage->type, view->columns);
    return part_write(writer, 0, slice.first_row * row_bytes, scratch->blocks,
                      slice.rows * row_bytes, error) &&
           (slice.first_row > 0 || write_side_scales(encoding, writer, error));
}

static void suit_spans_to_format(TensorEncoding *encoding)
{
    const TensorStorage *storage = &encoding->storage;
    if (storage->type->kind != TYPE_KIND_SCALED || storage->copied)
        return;
    size_t columns = encoder_view(encoding->tensor, storage->type)->columns;
    encoding->span_unit = parts_span_unit(&storage->parts, &storage->scheme, columns);
    encoding->span_unit *=
        MAX((storage->parts.scattered ? TALL_SPAN : SPAN) / encoding->span_unit, 1);
}

typedef struct {
    const ActiveOutput *outputs;
    size_t count;
    size_t first; /* the tensor that the slicing starts from */
    Slicing *slicing;
    pthread_mutex_t stats_lock;

    /* The thread that journals the progress now and then, so that no encoder waits for the disk. */
    int stop[2]; /* a pipe, closed to stop the thread */
    atomic_bool flush_failed;
    GError *flush_error;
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
        return copy_slice(old, output->layout->catalog->tensors[tensor].view->rows, slice, &writer,
                          error);
    TensorEncoding encoding;
    if (!start(output, tensor, &encoding, scratch, error))
        return false;
    if (!output->writer)
        return encoding_run(&encoding, slice, scratch, stats, error);
    suit_spans_to_format(&encoding);
    return encoding_run(&encoding, slice, scratch, stats, error) &&
           write_slice(&encoding, slice, scratch, &writer, error);
}

static bool run_slice(void *context, size_t index, Slice slice, Scratch *scratch,
                      ErrorStats *unasked G_GNUC_UNUSED, GError **error)
{
    ConversionPass *pass = context;
    size_t tensor = pass->first + index;
    if (pass->flush_failed)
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

static bool record(const ConversionPass *pass, GError **error)
{
    size_t end = pass->first + slicing_frontier(pass->slicing);
    for (size_t i = 0; i < pass->count; i++)
        if (!writer_record(pass->outputs[i].writer, end, error))
            return false;
    return true;
}

/* The pauses grow with the run, so that a kill loses about a twentieth of the time spent. */
static void *flush_journals(void *argument)
{
    enum { MIN_PAUSE_MS = 100, MAX_PAUSE_MS = 10000, PAUSES_IN_RUN = 20 };
    ConversionPass *pass = argument;
    gint64 started = g_get_monotonic_time();
    while (!pass->flush_failed) {
        gint64 pause = (g_get_monotonic_time() - started) / 1000 / PAUSES_IN_RUN;
        struct pollfd stop = {.fd = pass->stop[0], .events = POLLIN};
        if (poll(&stop, 1, (int)CLAMP(pause, MIN_PAUSE_MS, MAX_PAUSE_MS)) > 0)
            break;
        pass->flush_failed = !record(pass, &pass->flush_error);
    }
    return NULL;
}

static bool run_journalled(ConversionPass *pass, Progress *progress, GError **error)
{
    if (pipe(pass->stop) != 0)
        return status_errno(error, "cannot start the journal");
    pthread_t flusher;
    g_autoptr(GError) failure = NULL;
    bool started = workers_start_background(&flusher, flush_journals, pass, &failure);
    bool done = started && slicing_run(pass->slicing, run_slice, pass, NULL, progress, &failure);
    close(pass->stop[1]);
    if (started)
        pthread_join(flusher, NULL);
    close(pass->stop[0]);

    /* The flusher's failure is the cause, where the slices were only cancelled by it. */
    if (pass->flush_failed) {
        g_propagate_error(error, pass->flush_error);
        return false;
    }
    if (done)
        return record(pass, error);
    /* What was finished is recorded after a failure too, if the disk will take it. */
    record(pass, NULL);
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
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
