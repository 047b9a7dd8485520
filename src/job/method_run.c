#include "job/method_run.h"

#include "calib/importance_matrix.h"
#include "encode/quantized_model.h"
#include "methods/refine.h"
#include "model/fetch.h"

static Imatrix *make_imatrix(const Job *job, const CalibrationRequest *request, GError **error)
{
    const Export *export = job->layout->catalog->export;
    /* How exactly the built-in text is split matters to nobody who did not ask for it. */
    bool is_unasked = layout_calibrates_briefly(job->layout);
    g_autoptr(GPtrArray) unheard = warnings_new();
    g_autoptr(GError) failure = NULL;
    g_autoptr(Calibration) calibration =
        calibration_open(export, request, is_unasked ? unheard : job->warnings, &failure);
    Imatrix *imatrix = calibration ? importance_open(calibration, job->warnings, &failure) : NULL;
    progress_begin(job->progress, NULL, 0);
    if (imatrix)
        return imatrix;
    if (status_is(failure, STATUS_DAMAGED) && !refinement_check_finite(export, error))
        return NULL;
    if (is_unasked && (status_is(failure, STATUS_FAILED) || status_is(failure, STATUS_DAMAGED)))
        status_set(error, (StatusCode)failure->code,
                   "%s. --method rtn converts without calibrating", failure->message);
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}

bool treatment_check(const Layout *layout, GError **error)
{
    return !layout->refusal || status_fail(error, "%s", layout->refusal) ||
           plan_cite(layout->plan, OPTION_METHOD, error);
}

bool treatment_start(Treatment *treatment, const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    CalibrationRequest request = layout_calibration(layout, job->threads, job->progress);
    request.runtime.announced = job->output != NULL;
    request.bookmarks = treatment->folder;
    bool wants_imatrix = layout->calibrates && layout_has_importance(layout);
    if (!wants_imatrix)
        treatment->borrowed = NULL;
    if (wants_imatrix && !treatment->borrowed &&
        !(treatment->made = make_imatrix(job, &request, error)))
        return false;
    if (refine_is_needed(layout) &&
        !(treatment->refined = refine(layout, request, job->warnings, error)))
        return false;
    treatment->encoder = encoder_new(
        treatment->refined ? &treatment->refined->export : layout->catalog->export,
        layout->imatrix ? layout->imatrix : treatment_imatrix(treatment), &layout->target);
    return true;
}

void treatment_clear(Treatment *treatment)
{
    g_clear_pointer(&treatment->encoder, encoder_free);
    g_clear_pointer(&treatment->refined, refinement_free);
    g_clear_pointer(&treatment->made, imatrix_close);
}

Model *treatment_outcome(Treatment *treatment, const Job *job, const char *path, GError **error)
{
    const Layout *layout = job->layout;
    if (!treatment_check(layout, error) ||
        !model_fetch(layout->catalog->model, job->progress, error) ||
        !treatment_start(treatment, job, error))
        return NULL;
    g_autofree const Type **types = g_new(const Type *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        types[i] = layout->tensors[i].type;
    return outcome_model(treatment->encoder, types, path, error);
}
