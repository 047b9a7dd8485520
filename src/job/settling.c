/* Measures what a provisional layout waits for. */
#include "base/workers.h"
#include "encode/encoding.h"
#include "job/job.h"
#include "job/supply.h"

typedef struct {
    Encoder *encoder;
    const MeasureRequest *wishes;
} ErrorPass;

static bool start(const ErrorPass *measuring, size_t index, TensorEncoding *encoding,
                  Scratch *scratch, GError **error)
{
    MeasureRequest wish = measuring->wishes[index];
    const Type *type = slot_type(wish.slot, &measuring->encoder->export->tensors[wish.tensor]);
    return encoding_start(encoding, measuring->encoder, wish.tensor, type, scratch, error);
}

static bool observe_ranges(void *context, size_t index, unsigned worker G_GNUC_UNUSED,
                           GError **error)
{
    TensorEncoding encoding;
    Scratch scratch = {0};
    bool done = start(context, index, &encoding, &scratch, error);
    scratch_clear(&scratch);
    return done;
}

static bool measure_slice(void *context, size_t index, Slice slice, Scratch *scratch,
                          ErrorStats *stats, GError **error)
{
    TensorEncoding encoding;
    return start(context, index, &encoding, scratch, error) &&
           encoding_run(&encoding, slice, scratch, stats, error);
}

static Layout *settle_errors(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    const MeasureRequest *wishes = &g_array_index(layout->unmeasured, MeasureRequest, 0);
    size_t count = layout->unmeasured->len;
    g_autofree ErrorStats *stats = g_new0(ErrorStats, count);
    g_autofree const View **views = g_new(const View *, count);
    for (size_t i = 0; i < count; i++)
        views[i] = layout->catalog->tensors[wishes[i].tensor].view;
    g_autoptr(Encoder) encoder =
        encoder_new(layout->catalog->export, layout->imatrix, &layout->target);
    g_autoptr(HubStream) stream = NULL;
    ErrorPass measuring = {encoder, wishes};
    /* Surveys come first, as in a conversion and for its reasons. */
    if (!supply_weights(job, &stream, error) ||
        (!stream &&
         !workers_run(job->threads, count, observe_ranges, &measuring, job->progress, error)) ||
        !slices_run(views, count, measure_slice, &measuring, stats, job->threads, job->progress,
                    error))
        return NULL;
    /* Each tensor is asked about in one type only, so one array serves for every slot. */
    g_autofree NmseEstimate *known = g_new0(NmseEstimate, layout->count);
    for (size_t i = 0; i < count; i++)
        known[wishes[i].tensor] = (NmseEstimate){(float)stats_nmse(&stats[i]), CERTAINTY_EXACT};
    const NmseEstimate *by_slot[TYPE_SLOT_COUNT];
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++)
        by_slot[slot] = known;
    return layout_new(layout->catalog, layout->plan, layout->imatrix, by_slot, NULL, error);
}

/* Sensitivity differs from one processor to another, and parts that each measured it could choose
 * different types. */
static Layout *settle_costs(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    Job measuring = *job;
    measuring.cached_only = job->part > 0;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Costs) costs = job_measure_costs(&measuring, layout->wants_costs, &failure);
    if (costs)
        return layout_new(layout->catalog, layout->plan, layout->imatrix, NULL, costs, error);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    else
        status_fail(error,
                    "the parts must agree on the types, and this plan's sensitivity is not in the "
                    "cache; first run quantplan plan with the same plan, on such a processor and "
                    "with the same XDG_CACHE_HOME");
    return NULL;
}

Layout *job_settle(const Job *job, GError **error)
{
    return (layout_lacks_costs(job->layout) ? settle_costs : settle_errors)(job, error);
}
