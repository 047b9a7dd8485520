#include "methods/refine.h"

#include "calib/checkpoint.h"
#include "encode/cache_key.h"
#include "eval/measurements.h"
#include "methods/activation_scales.h"
#include "methods/awq/awq.h"
#include "methods/gptq/gptq.h"
#include "methods/gptq/schedule.h"

/* Raise it when a search or the notebook's contents change. */
#define CACHE_VERSION "4"
/* Chosen codes are as large as the result, and several results are kept. */
#define LARGEST_CACHED (UINT64_C(1) << 30)

static char *cached_path(const Layout *layout, const Calibration *calibration, GError **error)
{
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    g_autofree char *recipe = catalog_recipe(layout->catalog, layout->plan);
    g_checksum_update(key, (const guchar *)recipe, -1);
    ShortText method =
        text_short("%d %d %u", layout->awq, layout->feedback, plan_effort(layout->plan));
    g_checksum_update(key, (const guchar *)method.text, -1);
    for (size_t i = 0; i < layout->count; i++)
        g_checksum_update(key, (const guchar *)layout->tensors[i].type->name, -1);
    cache_key_add_encoders(key, &layout->target);
    return calibration_add_to_key(calibration, key, error) ? cache_path("searches", key) : NULL;
}

/* Each may be NULL. */
typedef struct {
    Awq *awq;
    ActivationScales *scales;
} RefineSearches;

static void searches_clear(RefineSearches *searches)
{
    awq_free(searches->awq);
    activation_scales_free(searches->scales);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RefineSearches, searches_clear)

/* Reserves room in the notebook for what each search will find. */
static bool searches_init(RefineSearches *searches, Refinement *refinement, GError **error)
{
    const Layout *layout = refinement->layout;
    if (layout->awq)
        searches->awq = awq_new(refinement);
    if (layout->feedback != FEEDBACK_NONE)
        gptq_reserve(refinement);
    if (!layout->static_activations)
        return true;
    searches->scales = activation_scales_new(refinement, error);
    return searches->scales != NULL;
}

/* Returns the forward passes that the progress counts. */
static unsigned forecast_searches(const Refinement *refinement, const RefineSearches *searches,
                                  const Calibration *calibration, Forecast *forecast)
{
    unsigned passes = (searches->awq != NULL) +
                      (searches->scales ? activation_scales_passes(searches->scales) : 0);
    *forecast = calibration_forecast(calibration);
    forecast->operations *= passes;
    forecast->staged = calib_store_size(refinement->store);
    if (searches->awq)
        awq_add_cost(searches->awq, calibration->sequences, forecast);
    if (refinement->layout->feedback != FEEDBACK_NONE)
        passes += gptq_add_cost(refinement->layout, calibration, forecast);
    return passes;
}

bool refine_forecast(const Layout *layout, const Calibration *calibration, Forecast *forecast,
                     GError **error)
{
    g_autoptr(Refinement) refinement = refinement_new(layout, calibration->network);
    g_auto(RefineSearches) searches = {0};
    if (!searches_init(&searches, refinement, error))
        return false;
    forecast_searches(refinement, &searches, calibration, forecast);
    return true;
}

static bool run_searches(const Refinement *refinement, const RefineSearches *searches,
                         const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    Forecast forecast;
    unsigned passes = forecast_searches(refinement, searches, calibration, &forecast);
    return calibration_begin(calibration, &forecast, passes, error) &&
           (!searches->awq || awq_search(searches->awq, calibration, error)) &&
           (refinement->layout->feedback == FEEDBACK_NONE ||
            gptq_search(refinement, calibration, warnings, error)) &&
           (!searches->scales || activation_scales_search(searches->scales, calibration, error));
}

static bool fill_notebook(const Refinement *refinement, const RefineSearches *searches,
                          const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    bool found;
    g_autofree char *path = calib_checkpoints_file(calibration, "notebook", &found);
    CalibCheckpoint finished = {calibration, "searched", .warnings = warnings,
                                .first_warning = warnings->len};
    if (path && !found && calib_checkpoints_exist(calibration->checkpoint_folder))
        return calib_checkpoint_refuse(&finished, error);
    if (!calib_store_open(refinement->store, path, error))
        return false;
    if (calib_checkpoint_exists(&finished)) {
        g_autoptr(GVariant) nothing = calib_checkpoint_load(&finished, "()", error);
        return nothing != NULL;
    }
    return run_searches(refinement, searches, calibration, warnings, error) &&
           (!path || (calib_store_sync(refinement->store, error) &&
                      calib_checkpoint_save(&finished, g_variant_new("()"), error)));
}

static bool search(Refinement *refinement, const Calibration *calibration, GPtrArray *warnings,
                   GError **error)
{
    const Layout *layout = refinement->layout;
    g_auto(RefineSearches) searches = {0};
    if (!searches_init(&searches, refinement, error))
        return false;
    g_autofree char *path = cached_path(layout, calibration, error);
    /* A working folder is kept to see the work. */
    bool cached = !calibration->folder && calib_store_size(refinement->store) <= LARGEST_CACHED;
    bool found = path && cached && calib_store_recall(refinement->store, path);
    guint warned = warnings->len;
    if (!path || (!found && !fill_notebook(refinement, &searches, calibration, warnings, error)))
        return false;
    /* A warning would be lost on whoever found the result in the cache. */
    if (cached && !found && warnings->len == warned)
        calib_store_keep(refinement->store, path);
    return !searches.scales || activation_scales_apply(searches.scales, error);
}

Refinement *refine(const Layout *layout, CalibrationRequest request, GPtrArray *warnings,
                   GError **error)
{
    const Export *export = layout->catalog->export;
    g_autoptr(Export) converted = NULL;
    if (!format_is(export->format, FORMAT_GGUF) &&
        !(export = converted = calibration_export(export->model, error)))
        return NULL;
    request.generated_samples = gptq_own_samples(layout, request.samples);
    g_autoptr(Calibration) calibration = calibration_open(export, &request, warnings, error);
    if (!calibration)
        return NULL;
    g_autoptr(Refinement) refinement = refinement_new(layout, calibration->network);
    bool done = refinement_find_grids(refinement, error) &&
                search(refinement, calibration, warnings, error);
    refinement->network = NULL;
    progress_begin(request.runtime.progress, NULL, 0);
    return done ? g_steal_pointer(&refinement) : NULL;
}
