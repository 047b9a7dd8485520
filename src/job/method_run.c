#include "job/method_run.h"

#include "calib/importance_matrix.h"
#include "encode/quantized_model.h"
#include "model/fetch.h"

static Imatrix *make_imatrix(const Job *job, const Layout *layout,
                             const CalibrationRequest *request, GError **error)
{
    const Export *export = layout->catalog->export;
    /* How exactly the built-in text is split matters to nobody who did not ask for it. */
    bool is_automatic = layout_calibrates_briefly(layout);
    g_autoptr(GPtrArray) dropped = warnings_new();
    g_autoptr(GError) failure = NULL;
    g_autoptr(Calibration) calibration =
        calibration_open(export, request, is_automatic ? dropped : job->warnings, &failure);
    Imatrix *imatrix =
        calibration ? imatrix_compute_cached(calibration, job->warnings, &failure) : NULL;
    progress_begin(job->progress, NULL, 0);
    if (imatrix)
        return imatrix;
    if (status_is(failure, STATUS_CORRUPT) && !refinement_check_finite(export, error))
        return NULL;
    if (is_automatic && (status_is(failure, STATUS_FAILED) || status_is(failure, STATUS_CORRUPT)))
        status_set(error, (StatusCode)failure->code,
                   "%s. --method rtn converts without calibrating", failure->message);
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}

bool method_run_check(const Layout *layout, GError **error)
{
    return !layout->refusal || status_fail(error, "%s", layout->refusal) ||
           plan_cite(layout->plan, OPTION_METHOD, error);
}

bool method_run_start(MethodRun *method_run, const Job *job, const Layout *layout, GError **error)
{
    CalibrationRequest request = layout_calibration(layout, job->threads, job->progress);
    request.runtime.announced = method_run->checkpoint_folder != NULL;
    request.checkpoint_folder = method_run->checkpoint_folder;
    const Imatrix *imatrix = layout->imatrix;
    if (layout->method->makes_imatrix) {
        if (!method_run->borrowed)
            method_run->made = make_imatrix(job, layout, &request, error);
        imatrix = method_run->borrowed ? method_run->borrowed : method_run->made;
        if (!imatrix)
            return false;
    }
    const Export *export = layout->catalog->export;
    if (layout_refines(layout)) {
        MethodTarget target = layout_method_target(layout);
        g_autofree char *recipe = catalog_recipe(layout->catalog, layout->plan);
        method_run->refined = refine(&target, recipe, request, job->warnings, error);
        g_free(target.storages);
        if (!method_run->refined)
            return false;
        export = &method_run->refined->export;
    }
    method_run->encoder = encoder_new(export, imatrix, &layout->target);
    return true;
}

void method_run_clear(MethodRun *method_run)
{
    g_clear_pointer(&method_run->encoder, encoder_free);
    g_clear_pointer(&method_run->refined, refinement_free);
    g_clear_pointer(&method_run->made, imatrix_close);
}

Model *method_run_outcome(MethodRun *method_run, const Job *job, const Layout *layout,
                          const char *path, GError **error)
{
    if (!method_run_check(layout, error) ||
        !model_fetch(layout->catalog->model, job->progress, error) ||
        !method_run_start(method_run, job, layout, error))
        return NULL;
    g_autofree const Type **types = g_new(const Type *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        types[i] = layout->tensors[i].type;
    return quantized_model_new(method_run->encoder, types, path, error);
}
