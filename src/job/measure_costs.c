/* Measures the costs that a budget chooses by. */
#include "base/workers.h"
#include "calib/sensitivity/sensitivity.h"
#include "encode/row_sample.h"
#include "eval/kld.h"
#include "job/job.h"
#include "model/fetch.h"
#include "plan/select/prior.h"

#include <math.h>

typedef struct {
    Encoder *encoder;
    const float *priors;
    Costs *costs;
    Scratch *scratches; /* by worker */
    Progress *progress;
} CostSampling;

/* A type that cannot hold the weights is left without a figure; any other failure is one. */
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
static bool cost_by_error(const Job *job, Costs *costs, GError **error)
{
    const Layout *layout = job->layout;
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
    g_autofree float *priors = prior_factors(layout->catalog->export);
    g_autofree Scratch *scratches = g_new0(Scratch, job->threads);
    progress_begin(job->progress, "Sampling", layout->count);
    bool done = workers_run(job->threads, layout->count, sample_tensor,
                            &(CostSampling){encoder, priors, costs, scratches, job->progress},
                            job->progress, error);
    for (unsigned i = 0; i < job->threads; i++)
        scratch_clear(&scratches[i]);
    return done;
}

static bool cost_by_sensitivity(const Job *job, Costs *costs, GError **error)
{
    const Layout *layout = job->layout;
    const Export *export = layout->catalog->export;
    g_autoptr(Export) converted = NULL;
    if (!model_fetch(export->model, job->progress, error) ||
        (!format_is(export->format, FORMAT_GGUF) &&
         !(converted = calibration_export(export->model, error))))
        return false;
    CalibrationRequest request = plan_calibration(layout->plan, job->threads, job->progress);
    request.keep_temp = false;
    request.runtime.brief = job->brief;
    g_autoptr(Calibration) calibration =
        calibration_open(converted ? converted : export, &request, job->warnings, error);
    g_autoptr(Encoder) encoder = encoder_new(export, NULL, &layout->target);
    g_autoptr(Sensitivity) sensitivity =
        !calibration ? NULL
        : job->cached_only
            ? sensitivity_find(calibration, encoder)
            : sensitivity_open(calibration, encoder, kld_measure_once, job->warnings, error);
    for (TypeSlot slot = 0; sensitivity && slot < TYPE_SLOT_COUNT; slot++) {
        costs->by_slot[slot] = g_steal_pointer(&sensitivity->costs[slot]);
        for (size_t i = 0; costs->by_slot[slot] && i < layout->count; i++)
            costs->by_slot[slot][i] *= (float)sensitivity->scale;
    }
    return sensitivity != NULL;
}

Costs *job_measure_costs(const Job *job, CostKind kind, GError **error)
{
    g_autoptr(Costs) costs = costs_new(job->layout->catalog, job->layout->plan, kind);
    bool done = kind == COSTS_MEASURED ? cost_by_sensitivity(job, costs, error)
                                       : cost_by_error(job, costs, error);
    progress_begin(job->progress, NULL, 0);
    return done ? g_steal_pointer(&costs) : NULL;
}
