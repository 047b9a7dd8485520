/* Measures what a provisional layout waits for: the costs that a budget chooses by (see
 * plan/select/costs.h), or the weight errors that order the mixed ratio. */
#include "base/cache.h"
#include "base/workers.h"
#include "calib/sensitivity/sensitivity.h"
#include "encode/row_sample.h"
#include "eval/kld.h"
#include "job/conversion.h"
#include "model/fetch.h"
#include "plan/options/gguf_overrides.h"

#include <math.h>

typedef struct {
    Encoder *encoder;
    const float *priors;
    Costs *costs;
    Scratch *scratches; /* by worker */
    Progress *progress;
} CostSampling;

/* A type that cannot hold the weights is left without a cost. Any other failure is an error. */
static bool sample_type(const CostSampling *sampling, size_t tensor, const Type *type,
                        Scratch *scratch, GError **error)
{
    TensorEncoding encoding;
    ErrorStats stats = {0};
    g_autoptr(GError) failure = NULL;
    if (encoding_start(&encoding, sampling->encoder, tensor, type, scratch, &failure) &&
        sample_stats(&encoding, scratch, &stats, &failure))
        sampling->costs->by_slot[slot_of(type)][tensor] =
            sampling->priors[tensor] * (float)stats_weighted_nmse(&stats);
    if (!failure || status_is(failure, STATUS_OUT_OF_RANGE))
        return true;
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

static bool sample_tensor(void *context, size_t index, unsigned worker, GError **error)
{
    const CostSampling *sampling = context;
    const ExportTensor *tensor = &sampling->encoder->export->tensors[index];
    bool has_costs = !tensor->fixed_type && type_can_decode(tensor->view->type);
    for (TypeId id = 0; has_costs && id < TYPE_NAMED_COUNT; id++) {
        const Type *type = type_get(id);
        if (sampling->costs->by_slot[id] && !encoding_is_lossless(tensor->view, type) &&
            encoder_storage(&sampling->encoder->target, tensor, type).fits &&
            !sample_type(sampling, index, type, &sampling->scratches[worker], error))
            return false;
    }
    sampling->progress->done++;
    return true;
}

/* The samples are those for a model on the hub, wherever it lies, so that planning downloads little
 * and comes to the same mix as converting. */
static bool cost_by_error(const Job *job, const Layout *layout, Costs *costs, GError **error)
{
    g_autoptr(Encoder) encoder =
        encoder_new(layout->catalog->export, layout->imatrix, &layout->target);
    encoder->remote_sampling = true;
    for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++) {
        if (!format_holds(layout->target.format, type_get(id)))
            continue;
        costs->by_slot[id] = g_new(float, layout->count);
        for (size_t i = 0; i < layout->count; i++)
            costs->by_slot[id][i] = NAN;
    }
    g_autofree float *priors = costs_priors(layout->catalog->export);
    g_autofree Scratch *scratches = g_new0(Scratch, job->threads);
    progress_begin(job->progress, "Sampling", layout->count);
    bool done = workers_run(job->threads, layout->count, sample_tensor,
                            &(CostSampling){encoder, priors, costs, scratches, job->progress},
                            job->progress, error);
    for (unsigned i = 0; i < job->threads; i++)
        scratch_clear(&scratches[i]);
    return done;
}

/* Where sensitivity may come from. On a miss, the last two give no costs and no error. */
typedef enum {
    FROM_MEASURING,
    FROM_CACHE,
    FROM_CACHE_BRIEFLY /* a miss too where the key takes long, as when the model writes the text */
} SensitivitySource;

static bool cost_by_sensitivity(const Job *job, const Layout *layout, SensitivitySource source,
                                Costs *costs, GError **error)
{
    const Export *export = layout->catalog->export;
    if (!model_fetch(export->model, job->progress, error))
        return false;
    g_autoptr(Export) converted = NULL;
    const Export *runnable = catalog_runnable_export(layout->catalog, &converted, error);
    if (!runnable)
        return false;
    CalibrationRequest request = plan_calibration(layout->plan, job->threads, job->progress);
    request.keep_temp = false;
    request.runtime.brief = source == FROM_CACHE_BRIEFLY;
    g_autoptr(Calibration) calibration = calibration_open(runnable, &request, job->warnings, error);
    if (!calibration)
        return false;
    costs->pooled = calibration->network->pooling != POOLING_NONE;
    g_autoptr(Encoder) encoder = encoder_new(export, NULL, &layout->target);
    g_autoptr(Sensitivity) sensitivity =
        source == FROM_MEASURING
            ? sensitivity_open(calibration, encoder, kld_measure_once, job->warnings, error)
            : sensitivity_find(calibration, encoder);
    for (TypeSlot slot = 0; sensitivity && slot < TYPE_SLOT_COUNT; slot++) {
        costs->by_slot[slot] = g_steal_pointer(&sensitivity->costs[slot]);
        for (size_t i = 0; costs->by_slot[slot] && i < layout->count; i++)
            costs->by_slot[slot][i] *= (float)sensitivity->scale;
    }
    return sensitivity != NULL;
}

static Costs *find_costs(const Job *job, const Layout *layout, CostKind kind,
                         SensitivitySource source, GError **error)
{
    g_autoptr(Costs) costs = costs_new(layout->catalog, layout->plan, kind);
    bool done = kind == COSTS_MEASURED ? cost_by_sensitivity(job, layout, source, costs, error)
                                       : cost_by_error(job, layout, costs, error);
    progress_begin(job->progress, NULL, 0);
    return done ? g_steal_pointer(&costs) : NULL;
}

Costs *job_measure_costs(const Job *job, const Layout *layout, CostKind kind, GError **error)
{
    return find_costs(job, layout, kind, FROM_MEASURING, error);
}

static Costs *find_plan_costs(const Job *job, const Plan *plan, CostKind kind,
                              SensitivitySource source, GError **error)
{
    g_autoptr(Catalog) catalog = catalog_open(plan, NULL, error);
    if (!catalog)
        return NULL;
    g_autoptr(Imatrix) imatrix =
        plan_imatrix(plan) ? plan_open_imatrix(plan, job->warnings, error) : NULL;
    if (plan_imatrix(plan) && !imatrix)
        return NULL;
    g_autoptr(Layout) layout = layout_new(catalog, plan, imatrix, NULL, NULL, error);
    return layout ? find_costs(job, layout, kind, source, error) : NULL;
}

Costs *job_measure_plan_costs(const Job *job, const Plan *plan, CostKind kind, GError **error)
{
    return find_plan_costs(job, plan, kind, FROM_MEASURING, error);
}

Costs *job_cached_plan_costs(const Job *job, const Plan *plan)
{
    return find_plan_costs(job, plan, COSTS_MEASURED, FROM_CACHE_BRIEFLY, NULL);
}

bool sensitivity_cache_exists(void)
{
    g_autofree char *folder = cache_folder("sensitivity");
    return g_file_test(folder, G_FILE_TEST_IS_DIR);
}

typedef struct {
    Encoder *encoder;
    const MeasureRequest *requests;
} ErrorPass;

static bool start(const ErrorPass *pass, size_t index, TensorEncoding *encoding, Scratch *scratch,
                  GError **error)
{
    MeasureRequest request = pass->requests[index];
    const Type *type = slot_type(request.slot, &pass->encoder->export->tensors[request.tensor]);
    return encoding_start(encoding, pass->encoder, request.tensor, type, scratch, error);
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

static Layout *settle_errors(const Job *job, const Layout *layout, GError **error)
{
    const MeasureRequest *requests = &g_array_index(layout->unmeasured, MeasureRequest, 0);
    size_t count = layout->unmeasured->len;
    g_autofree ErrorStats *stats = g_new0(ErrorStats, count);
    g_autofree const View **views = g_new(const View *, count);
    for (size_t i = 0; i < count; i++)
        views[i] = layout->catalog->tensors[requests[i].tensor].view;
    g_autoptr(Encoder) encoder =
        encoder_new(layout->catalog->export, layout->imatrix, &layout->target);
    g_autoptr(HubStream) stream = NULL;
    ErrorPass pass = {encoder, requests};
    /* Ranges are observed first, as in conversion_run. */
    if (!supply_weights(job, layout, &stream, error) ||
        (!stream &&
         !workers_run(job->threads, count, observe_ranges, &pass, job->progress, error)) ||
        !slices_run(views, count, measure_slice, &pass, stats, job->threads, job->progress, error))
        return NULL;
    /* Each tensor is asked about in one type only, so one array serves for every slot. */
    g_autofree NmseEstimate *known = g_new0(NmseEstimate, layout->count);
    for (size_t i = 0; i < count; i++)
        known[requests[i].tensor] = (NmseEstimate){(float)stats_nmse(&stats[i]), CERTAINTY_EXACT};
    const NmseEstimate *by_slot[TYPE_SLOT_COUNT];
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++)
        by_slot[slot] = known;
    return layout_new(layout->catalog, layout->plan, layout->imatrix, by_slot, NULL, error);
}

/* Sensitivity differs from one processor to another, and parts that each measured it could choose
 * different types. */
static Layout *settle_costs(const Job *job, const Layout *layout, GError **error)
{
    SensitivitySource source = job->part ? FROM_CACHE : FROM_MEASURING;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Costs) costs = find_costs(job, layout, layout->wants_costs, source, &failure);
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

Layout *job_settle(const Job *job, const Layout *layout, GError **error)
{
    return layout_lacks_costs(layout) ? settle_costs(job, layout, error)
                                      : settle_errors(job, layout, error);
}
