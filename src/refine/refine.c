#include "refine/refine.h"

#include "measure/cache.h"
#include "measure/figures.h"
#include "refine/activation_scales.h"
#include "refine/awq.h"

/* Raise it when a search or the notebook's contents change. */
#define CACHE_VERSION "2"

static char *cached_path(const Layout *layout, const Calibration *calibration, GError **error)
{
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    g_autofree char *recipe = catalog_recipe(layout->catalog, layout->plan);
    g_checksum_update(key, (const guchar *)recipe, -1);
    g_checksum_update(key, (const guchar *)&layout->awq, sizeof layout->awq);
    for (size_t i = 0; i < layout->count; i++)
        g_checksum_update(key, (const guchar *)layout->tensors[i].type->name, -1);
    figures_digest_encoders(key, &layout->target);
    return calibration_add_to_key(calibration, key, error) ? cache_path("searches", key) : NULL;
}

static bool begin(const Refinement *refinement, const Awq *awq, const ActivationScales *scales,
                  const Calibration *calibration, GError **error)
{
    unsigned passes = (awq != NULL) + (scales ? activation_scales_passes(scales) : 0);
    Forecast forecast = calibration_forecast(calibration);
    forecast.operations *= passes;
    forecast.disk += notebook_size(refinement->notebook);
    if (awq)
        awq_add_cost(awq, calibration->sequences, &forecast);
    return calibration_begin(calibration, &forecast, passes, error);
}

static bool search(Refinement *refinement, const Calibration *calibration, GError **error)
{
    const Layout *layout = refinement->layout;
    g_autoptr(Awq) awq = layout->awq ? awq_new(refinement) : NULL;
    g_autoptr(ActivationScales) scales = NULL;
    if (layout->static_activations && !(scales = activation_scales_new(refinement, error)))
        return false;
    g_autofree char *path = cached_path(layout, calibration, error);
    bool found = false;
    /* A working folder is kept to see the work. */
    if (!path ||
        !notebook_open(refinement->notebook, calibration->folder ? NULL : path, &found, error))
        return false;
    if (!found && (!begin(refinement, awq, scales, calibration, error) ||
                   (awq && !awq_search(awq, calibration, error)) ||
                   (scales && !activation_scales_search(scales, calibration, error)) ||
                   !notebook_keep(refinement->notebook, error)))
        return false;
    return !scales || activation_scales_apply(scales, error);
}

Refinement *refine(const Layout *layout, unsigned threads, Progress *progress, GPtrArray *warnings,
                   GError **error)
{
    const Export *export = layout->catalog->export;
    g_autoptr(Export) converted = NULL;
    if (!format_is(export->format, FORMAT_GGUF) &&
        !(export = converted = calibration_export(export->model, error)))
        return NULL;
    CalibrationRequest request = plan_calibration(layout->plan, threads, progress);
    g_autoptr(Calibration) calibration = calibration_open(export, &request, warnings, error);
    if (!calibration)
        return NULL;
    g_autoptr(Refinement) refinement = refinement_new(layout, calibration->network);
    bool done = search(refinement, calibration, error);
    refinement->network = NULL;
    progress_begin(progress, NULL, 0);
    return done ? g_steal_pointer(&refinement) : NULL;
}
