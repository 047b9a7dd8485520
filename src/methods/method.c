#include "methods/method.h"

#include "calib/checkpoint.h"
#include "encode/cache_key.h"
#include "methods/activation_scales.h"
#include "methods/awq/awq.h"
#include "methods/gptq/gptq.h"

#define GPTQ_STEPS                                                                                 \
    .chooses_codes = true, .hidden_states = 2, .prepare = gptq_prepare, .add_cost = gptq_add_cost, \
    .run = gptq_run

const Method method_rtn = {.name = "rtn"};
static const Method method_imatrix = {"imatrix", .makes_imatrix = true};
static const Method method_awq = {
    "awq",
    "AWQ, which scales and clips the matrices of every block",
    .folds_scales = true,
    .experts_caveat = "neither scales nor clips experts, so they are rounded to nearest; "
                      "--method best calibrates each of them",
    .hidden_states = 1,
    .prepare = awq_prepare,
    .free_state = awq_free,
    .add_cost = awq_add_cost,
    .run = awq_run};
static const Method method_gptq = {
    "gptq", "gptq, in which each weight makes up for the errors before it", GPTQ_STEPS};
const Method method_best = {"best", "best, which is gptq guided by the model's gradients",
                            .guided = true, GPTQ_STEPS};
static const Method method_qat = {
    "qat",
    "qat, which trains each block from best's codes",
    .min_samples = 2,
    .experts_caveat = "does not train experts, so they keep the codes that GPTQ gives them",
    .guided = true,
    .trains = true,
    GPTQ_STEPS};

const Method *method_named(const char *name)
{
    static const Method *const methods[] = {&method_rtn,  &method_imatrix, &method_awq,
                                            &method_gptq, &method_qat,     &method_best};
    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++)
        if (g_strcmp0(name, methods[i]->name) == 0)
            return methods[i];
    return NULL;
}

/* A refinement's method and its static scales, ready to run. Either may have nothing to do. */
typedef struct {
    const Method *method;
    void *state;
    ActivationScales *scales;
} PreparedMethod;

static bool prepare(PreparedMethod *prepared, Refinement *refinement, GError **error)
{
    prepared->method = refinement->target.method;
    if (prepared->method->prepare)
        prepared->state = prepared->method->prepare(refinement);
    if (!refinement->target.static_activations)
        return true;
    prepared->scales = activation_scales_new(refinement, error);
    return prepared->scales != NULL;
}

static void prepared_clear(PreparedMethod *prepared)
{
    if (prepared->state && prepared->method->free_state)
        prepared->method->free_state(prepared->state);
    activation_scales_free(prepared->scales);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PreparedMethod, prepared_clear)

/* Returns the forward passes that the progress counts. */
static unsigned find_cost(const PreparedMethod *prepared, const Refinement *refinement,
                          const Calibration *calibration, Forecast *forecast)
{
    unsigned passes = prepared->scales ? activation_scales_passes(prepared->scales) : 0;
    *forecast = calibration_forecast(calibration);
    forecast->operations *= passes;
    forecast->staged = calib_store_size(refinement->store);
    if (prepared->state)
        passes += prepared->method->add_cost(prepared->state, calibration, forecast);
    return passes;
}

bool refine_forecast(const MethodTarget *target, const Calibration *calibration, Forecast *forecast,
                     GError **error)
{
    g_autoptr(Refinement) refinement = refinement_new(target, calibration->network);
    g_auto(PreparedMethod) prepared = {0};
    if (!prepare(&prepared, refinement, error))
        return false;
    find_cost(&prepared, refinement, calibration, forecast);
    return true;
}

/* Beside the checkpoints, the store is a file that lasts, and a last checkpoint says that it is
 * full. A run that was interrupted while it wrote the model then calibrates nothing again. */
static bool fill_store(const PreparedMethod *prepared, const Refinement *refinement,
                       const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    bool found;
    g_autofree char *path = calib_checkpoints_file(calibration, "store", &found);
    CalibCheckpoint finished = {calibration, "finished", .warnings = warnings,
                                .first_warning = warnings->len};
    if (path && !found && calib_checkpoints_exist(calibration->checkpoint_folder))
        return calib_checkpoint_refuse(&finished, error);
    if (!calib_store_open(refinement->store, path, error))
        return false;
    if (calib_checkpoint_exists(&finished)) {
        g_autoptr(GVariant) nothing = calib_checkpoint_load(&finished, "()", error);
        return nothing != NULL;
    }

    Forecast forecast;
    unsigned passes = find_cost(prepared, refinement, calibration, &forecast);
    if (!calibration_begin(calibration, &forecast, passes, error) ||
        (prepared->state &&
         !prepared->method->run(prepared->state, calibration, warnings, error)) ||
        (prepared->scales && !activation_scales_search(prepared->scales, calibration, error)))
        return false;
    return !path || (calib_store_sync(refinement->store, error) &&
                     calib_checkpoint_save(&finished, g_variant_new("()"), error));
}

/* Raise it when a method or the store's contents change. */
#define CACHE_VERSION "5"
/* Precomputed codes are as large as the result, and several results are kept. */
#define MAX_CACHED_BYTES (UINT64_C(1) << 30)

static char *cached_path(const MethodTarget *target, const char *recipe,
                         const Calibration *calibration, GError **error)
{
    g_autoptr(GChecksum) key = cache_key_new(CACHE_VERSION);
    cache_key_add_text(key, recipe);
    cache_key_add_text(key, text_short("%s %u", target->method->name, target->effort).text);
    for (size_t i = 0; i < target->export->tensor_count; i++)
        cache_key_add_text(key, target->storages[i]->type->name);
    cache_key_add_encoders(key, target->format);
    return calibration_add_to_key(calibration, key, error) ? cache_path("searches", key) : NULL;
}

static bool recall_or_run(Refinement *refinement, const char *recipe,
                          const Calibration *calibration, GPtrArray *warnings, GError **error)
{
    g_auto(PreparedMethod) prepared = {0};
    if (!refinement_find_grids(refinement, error) || !prepare(&prepared, refinement, error))
        return false;
    g_autofree char *path = cached_path(&refinement->target, recipe, calibration, error);
    if (!path)
        return false;
    /* Whoever keeps the working folder wants to see the work. */
    bool caches = !calibration->folder && calib_store_size(refinement->store) <= MAX_CACHED_BYTES;
    if (!caches || !calib_store_load_cached(refinement->store, path)) {
        guint warned = warnings->len;
        if (!fill_store(&prepared, refinement, calibration, warnings, error))
            return false;
        /* A warning would be lost on whoever found the result in the cache. */
        if (caches && warnings->len == warned)
            calib_store_save_cached(refinement->store, path);
    }
    return !prepared.scales || activation_scales_apply(prepared.scales, error);
}

Refinement *refine(const MethodTarget *target, const char *recipe, CalibrationRequest request,
                   GPtrArray *warnings, GError **error)
{
    const Export *export = target->export;
    g_autoptr(Export) converted = NULL;
    if (!export->format->container->describes_model)
        export = converted = calibration_export(export->model, error);
    request.generated_samples =
        method_generated_samples(target->method, target->effort, request.samples);
    g_autoptr(Calibration) calibration =
        export ? calibration_open(export, &request, warnings, error) : NULL;
    if (!calibration)
        return NULL;
    g_autoptr(Refinement) refinement = refinement_new(target, calibration->network);
    bool done = recall_or_run(refinement, recipe, calibration, warnings, error);
    refinement->network = NULL;
    progress_begin(request.runtime.progress, NULL, 0);
    return done ? g_steal_pointer(&refinement) : NULL;
}
