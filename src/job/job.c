#include "job/job.h"

#include "base/workers.h"
#include "format/header.h"
#include "job/delivery.h"
#include "job/output.h"
#include "job/supply.h"
#include "job/treatment.h"
#include "measure/encoding.h"
#include "plan/manifest.h"

#include <string.h>

/* A span has about this many weights, to make each write worth its system call: the second where
 * its rows are scattered over the file. */
enum { SPAN = 1 << 19, TALL_SPAN = 1 << 22 };

/* Some tensors, each in a type. */
typedef struct {
    Encoder *encoder;
    const Wish *wishes;
    const Delivery *delivery; /* or NULL */
} Run;

typedef struct {
    const Delivery *delivery;
    size_t tensor;
} Destination;

static bool write_part(void *context, size_t part, uint64_t offset, const void *bytes, size_t size,
                       GError **error)
{
    const Destination *to = context;
    return delivery_write(to->delivery, to->tensor, part, offset, bytes, size, error);
}

/* Each slice copies its share of every part. */
static bool copy_parts(const View *view, Slice slice, const PartWriter *writer, GError **error)
{
    size_t written = 0;
    for (const StoredPart *part = view->layer->parts; part < view->layer->parts + MOST_PARTS;
         part++) {
        if (!part->input)
            continue;
        uint64_t size = stored_tensor_bytes(&part->tensor), per_row = size / view->rows + 1;
        uint64_t begin = MIN(slice.first_row * per_row, size);
        size_t length = MIN(slice.rows * per_row, size - begin);
        g_autofree void *bytes = g_malloc(length);
        if (!part_read(part, begin, bytes, length, error) ||
            !part_write(writer, written++, begin, bytes, length, error))
            return false;
    }
    return true;
}

static bool write_slice(const Encoding *encoding, Slice slice, const Scratch *scratch,
                        const PartWriter *writer, GError **error)
{
    const Storage *storage = &encoding->storage;
    const View *view = encoder_view(encoding->tensor, storage->type);
    if (storage->copied)
        return copy_parts(encoding->tensor->view, slice, writer, error);
    if (storage->type->kind == TYPE_KIND_SCALED)
        return scratch->coded.count == 0 ||
               encoding->encoder->target.format->pack(&storage->coding, &view->shape,
                                                      &scratch->coded, writer, error);
    uint64_t row_bytes = type_bytes(storage->type, view->columns);
    return part_write(writer, 0, slice.first_row * row_bytes, scratch->blocks,
                      slice.rows * row_bytes, error);
}

static void suit_spans_to_format(Encoding *encoding)
{
    const Storage *storage = &encoding->storage;
    if (storage->type->kind != TYPE_KIND_SCALED || storage->copied)
        return;
    size_t columns = encoder_view(encoding->tensor, storage->type)->columns;
    encoding->quantum = parts_quantum(&storage->parts, &storage->coding, columns);
    encoding->quantum *= MAX((storage->parts.scattered ? TALL_SPAN : SPAN) / encoding->quantum, 1);
}

static bool start(const Run *run, size_t index, Encoding *encoding, Scratch *scratch,
                  GError **error)
{
    Wish wish = run->wishes[index];
    const Type *type = slot_type(wish.slot, &run->encoder->export->tensors[wish.tensor]);
    return encoding_start(encoding, run->encoder, wish.tensor, type, scratch, error);
}

static bool survey_tensor(void *context, size_t index, unsigned worker G_GNUC_UNUSED,
                          GError **error)
{
    Encoding encoding;
    Scratch scratch = {0};
    bool done = start(context, index, &encoding, &scratch, error);
    scratch_clear(&scratch);
    return done;
}

static bool run_slice(void *context, size_t index, Slice slice, Scratch *scratch, Stats *stats,
                      GError **error)
{
    const Run *run = context;
    Encoding encoding;
    if (!start(run, index, &encoding, scratch, error))
        return false;
    if (!run->delivery)
        return encoding_run(&encoding, slice, scratch, stats, error);
    suit_spans_to_format(&encoding);
    PartWriter writer = {write_part, &(Destination){run->delivery, run->wishes[index].tensor}};
    return encoding_run(&encoding, slice, scratch, stats, error) &&
           write_slice(&encoding, slice, scratch, &writer, error);
}

/* Surveys come first, a tensor to a thread, so that no two threads make the same one. A stream
 * leaves each until its tensor is at hand. */
static bool run_wishes(const Job *job, Encoder *encoder, const Wish *wishes, size_t count,
                       const Delivery *delivery, Stats *stats, GError **error)
{
    g_autofree const View **views = g_new(const View *, count);
    for (size_t i = 0; i < count; i++)
        views[i] = encoder->export->tensors[wishes[i].tensor].view;
    Run run = {encoder, wishes, delivery};
    return (layout_streams(job->layout) ||
            workers_run(job->threads, count, survey_tensor, &run, job->progress, error)) &&
           slices_run(views, count, run_slice, &run, stats, job->threads, job->progress, error);
}

static Delivery *start_delivery(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    return treatment_check(layout, error) &&
                   job_check_output(layout, job->manifest, job->output, NULL, error)
               ? delivery_open(layout, job->output, job->replace, error)
               : NULL;
}

/* After the output is opened, so that nothing is downloaded for a run that would be refused. The
 * download may take the output's room. */
static bool gather(const Job *job, const Delivery *delivery, Stream **stream, GError **error)
{
    const Model *model = job->layout->catalog->model;
    return supply_weights(job, stream, error) &&
           (!delivery || !model->hub ||
            job_check_output(job->layout, job->manifest, job->output, NULL, error)) &&
           (!delivery || delivery_add_companions(delivery, error));
}

bool job_run(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    g_assert(!layout_is_provisional(layout));
    g_autoptr(Delivery) delivery = job->output ? start_delivery(job, error) : NULL;
    g_autoptr(Stream) stream = NULL;
    if ((job->output && !delivery) || !gather(job, delivery, &stream, error))
        return false;
    g_auto(Treatment) treatment = {0};
    if (!treatment_start(&treatment, job, error))
        return false;
    g_autofree Wish *wishes = g_new(Wish, layout->count);
    for (uint32_t i = 0; i < layout->count; i++)
        wishes[i] = (Wish){i, slot_of(layout->tensors[i].type)};
    return run_wishes(job, treatment.encoder, wishes, layout->count, delivery, job->stats, error) &&
           (!delivery || delivery_commit(delivery, error));
}

Layout *job_settle(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    if (layout_lacks_costs(layout)) {
        g_autoptr(Costs) costs = job_measure_costs(job, layout->wants_costs, error);
        return costs
                   ? layout_new(layout->catalog, layout->plan, layout->imatrix, NULL, costs, error)
                   : NULL;
    }
    const Wish *wishes = &g_array_index(layout->unmeasured, Wish, 0);
    g_autofree Stats *stats = g_new0(Stats, layout->unmeasured->len);
    g_autoptr(Encoder) encoder =
        encoder_new(layout->catalog->export, layout->imatrix, &layout->target);
    g_autoptr(Stream) stream = NULL;
    if (!gather(job, NULL, &stream, error) ||
        !run_wishes(job, encoder, wishes, layout->unmeasured->len, NULL, stats, error))
        return NULL;
    /* Each tensor is asked about in one type only, so one array serves for every slot. */
    g_autofree Estimate *known = g_new0(Estimate, layout->count);
    for (guint i = 0; i < layout->unmeasured->len; i++)
        known[wishes[i].tensor] = (Estimate){(float)stats_nmse(&stats[i]), FIGURE_EXACT};
    const Estimate *by_slot[SLOT_COUNT];
    for (Slot slot = 0; slot < SLOT_COUNT; slot++)
        by_slot[slot] = known;
    return layout_new(layout->catalog, layout->plan, layout->imatrix, by_slot, NULL, error);
}

static bool save_text(const char *text, const char *path, bool replace, GError **error)
{
    size_t size = strlen(text);
    g_autoptr(GBytes) existing = input_read_all(path, size, NULL);
    if (existing && g_str_equal(g_bytes_get_data(existing, NULL), text))
        return true;
    return output_store(path, text, size, replace, error);
}

bool job_save_manifest(const Layout *layout, const char *path, bool replace, GError **error)
{
    g_autofree char *text = manifest_text(layout->plan, path, error);
    return text && job_check_manifest(layout, path, error) && save_text(text, path, replace, error);
}

bool job_save_translation(const Layout *layout, const char *manifest, const char *text,
                          const char *path, bool replace, GError **error)
{
    return job_check_translation(layout, manifest, path, error) &&
           save_text(text, path, replace, error);
}
