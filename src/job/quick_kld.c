#include "job/quick_kld.h"

#include "calib/data/corpus.h"
#include "job/method_run.h"
#include "model/fetch.h"
#include "plan/options/gguf_overrides.h"

void quick_kld_cache_clear(QuickKldCache *cache)
{
    kld_baseline_free(cache->baseline);
    g_clear_pointer(&cache->catalog, catalog_free);
    g_free(cache->text);
    *cache = (QuickKldCache){0};
}

static const char *file_of(const CalibrationRequest *request)
{
    return g_strcmp0(request->text, CALIBRATION_SELF) == 0 ? NULL : request->text;
}

static bool take_windows(QuickKldCache *cache, const CalibrationRequest *request,
                         GPtrArray *warnings, GError **error)
{
    size_t wanted = request->samples + QUICK_KLD_WINDOWS;
    g_autoptr(Sequences) all =
        corpus_read_some(cache->catalog->export, file_of(request), wanted, warnings, error);
    if (!all)
        return false;
    cache->baseline->sequences = sequences_last(all, MIN(all->count, QUICK_KLD_WINDOWS));
    cache->unseen = all->count == wanted || file_of(request) != request->text;
    return true;
}

static bool prepare(QuickKldCache *cache, const Plan *plan, const CalibrationRequest *request,
                    GPtrArray *warnings, GError **error)
{
    g_autoptr(Plan) as_gguf = plan_copy(plan);
    plan_put(as_gguf, OPTION_FORMAT, "gguf", ORIGIN_PLANNER);
    g_autofree char *text = g_strdup_printf("%d %zu %s", request->runtime.float32, request->samples,
                                            request->text ? request->text : "");
    if (g_strcmp0(text, cache->text) == 0 && catalog_serves(cache->catalog, as_gguf))
        return true;
    quick_kld_cache_clear(cache);
    cache->catalog = catalog_open(as_gguf, NULL, error);
    cache->baseline = cache->catalog ? kld_baseline_new(cache->catalog->export, error) : NULL;
    if (!cache->baseline || !take_windows(cache, request, warnings, error))
        return false;
    cache->text = g_steal_pointer(&text);
    return true;
}

static bool plan_rounds_activations(const Layout *layout)
{
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        if (form->users > 0 && form->storage.scheme.dynamic_activations)
            return true;
    }
    return layout->static_activations;
}

void quick_kld_warn_of_activations(const Layout *layout, const Model *written, GPtrArray *warnings)
{
    if (layout ? plan_rounds_activations(layout) : written->quantizes_activations)
        warnings_add(warnings, "activations-not-rounded",
                     "only weights are rounded here; rounding activations adds quality loss");
}

bool quick_kld_measure(QuickKldCache *cache, const Plan *plan, unsigned threads, Progress *progress,
                       KldResult *divergence, GPtrArray *warnings, GError **error)
{
    CalibrationRequest request = plan_calibration(plan, threads, progress);
    if (!prepare(cache, plan, &request, warnings, error))
        return false;
    g_autoptr(Catalog) catalog = catalog_open(plan, cache->catalog, error);
    if (!catalog)
        return false;
    g_autoptr(Imatrix) imatrix =
        plan_imatrix(plan) ? plan_open_imatrix(plan, warnings, error) : NULL;
    if (plan_imatrix(plan) && !imatrix)
        return false;
    Job job = {.threads = threads, .progress = progress, .warnings = warnings};
    g_autoptr(Layout) layout = layout_new(catalog, plan, imatrix, NULL, NULL, error);
    if (layout && layout_is_provisional(layout)) {
        g_autoptr(Layout) provisional = layout;
        layout = job_settle(&job, provisional, error);
    }
    if (!layout)
        return false;
    if (layout_calibrates(layout) && !cache->unseen)
        warnings_add(warnings, "scored-on-calibration",
                     "calibration read the same text, which flatters the result; give a "
                     "longer one, or lower --samples");
    quick_kld_warn_of_activations(layout, NULL, warnings);
    g_auto(MethodRun) method_run = {0};
    g_autoptr(Model) outcome = method_run_outcome(&method_run, &job, layout, "the plan", error);
    return outcome && kld_measure(cache->baseline, outcome, &request.runtime, divergence, error);
}
