#include "cli/batch.h"

#include "cli/console.h"
#include "cli/meter.h"
#include "job/job.h"
#include "plan/config/manifest.h"
#include "plan/options/gguf_overrides.h"

void batch_clear(Batch *batch)
{
    job_clear(&batch->job);
    g_clear_pointer(&batch->layout, layout_free);
    g_clear_pointer(&batch->imatrix, imatrix_close);
    g_clear_pointer(&batch->catalog, catalog_free);
    g_clear_pointer(&batch->warnings, g_ptr_array_unref);
}

static const char *way_to_predict(const Layout *layout)
{
    if (!plan_says(layout->plan, OPTION_MIX_ORDER, "sensitivity"))
        return "";
    g_autofree char *why = layout_why_not_run(layout);
    return why ? ""
               : "; for a predicted KL divergence, add --calibration built-in or a calibrated "
                 "--method";
}

/* Only in batch, since in the planner the ratio is one key away. */
static void warn_of_unused_mix_options(const Layout *layout, GPtrArray *warnings)
{
    const Plan *plan = layout->plan;
    static const OptionId dependent[] = {OPTION_MIX_TYPE, OPTION_MIX_PRIORITY, OPTION_MIX_ORDER};
    for (size_t i = 0; i < G_N_ELEMENTS(dependent); i++)
        if (plan_text(plan, dependent[i]) && !plan_text(plan, OPTION_MIX_RATIO) &&
            plan_mix_ratio(plan) == 0 && !layout->budget &&
            !(dependent[i] == OPTION_MIX_ORDER && layout->costs))
            warnings_add(warnings, "no-effect", "--%s has no effect without --mix-ratio%s",
                         options[dependent[i]].name,
                         dependent[i] == OPTION_MIX_ORDER ? way_to_predict(layout) : "");
}

/* Shows a run's forecast once, before any long work, and refuses a run that would not fit. A plan
 * may be meant for another machine, so that is only a warning to it. */
static bool forecast_method(Batch *batch, const Job *job, bool runs, GError **error)
{
    bool was_shown = batch->forecast.sequences > 0;
    batch->forecast = method_forecast(job, false);
    if (runs && !was_shown && batch->forecast.seconds > 0) {
        g_autofree char *line = method_forecast_text(&batch->forecast);
        progress_tell(job->progress, line);
    }
    g_autoptr(GError) failure = NULL;
    if (method_forecast_check(&batch->forecast, job, runs ? error : &failure))
        return true;
    if (failure)
        warnings_add(job->warnings, "will-not-fit", "on this machine: %s", failure->message);
    return !runs;
}

static bool settle(Batch *batch, const Arguments *arguments, GError **error)
{
    g_autoptr(Layout) provisional = batch->layout;
    g_auto(Job) job = {.part = arguments->part,
                       .threads = arguments->threads,
                       .progress = meter_start(arguments, "Ranking"),
                       .warnings = batch->warnings};
    job_add_output(&job, provisional, NULL, false);
    bool fits = arguments->command != COMMAND_RUN || forecast_method(batch, &job, true, error);
    batch->layout = fits ? job_settle(&job, provisional, error) : NULL;
    meter_finish();
    return batch->layout != NULL;
}

/* A command that carries out the method is about to fail with its refusal, so need not warn. */
static void copy_warnings(Batch *batch, const Arguments *arguments)
{
    const Layout *layout = batch->layout;
    bool fails = layout->refusal && arguments->command != COMMAND_PLAN;
    for (guint i = 0; i < layout->warnings->len; i++) {
        const Warning *warning = warning_at(layout->warnings, i);
        if (!fails || !g_str_has_prefix(warning->text, layout->refusal))
            warnings_add(batch->warnings, warning->id, "%s", warning->text);
    }
}

/* A command that calibrates will say so as an error. */
static void warn_of_missing_text(Batch *batch, const Arguments *arguments)
{
    const char *text = plan_calibration(batch->layout->plan, 0, NULL).text;
    if (arguments->command == COMMAND_PLAN && !arguments->flags[FLAG_MEASURE] &&
        layout_calibrates(batch->layout) && text && !g_str_equal(text, CALIBRATION_SELF) &&
        !g_file_test(text, G_FILE_TEST_EXISTS))
        warnings_add(batch->warnings, "missing-calibration",
                     "%s: no such file; running this plan will need it", text);
}

static bool lay_out(Batch *batch, const Plan *plan, const Arguments *arguments, GError **error)
{
    batch->catalog = catalog_open(plan, NULL, error);
    if (!batch->catalog)
        return false;
    warnings_copy(batch->warnings, batch->catalog->model->warnings);
    warnings_copy(batch->warnings, batch->catalog->export->warnings);
    batch->imatrix = plan_imatrix(plan) ? plan_open_imatrix(plan, batch->warnings, error) : NULL;
    if (plan_imatrix(plan) && !batch->imatrix)
        return plan_cite(plan, OPTION_IMATRIX, error);
    batch->layout = layout_new(batch->catalog, plan, batch->imatrix, NULL, NULL, error);
    if (!batch->layout ||
        (layout_is_provisional(batch->layout) && !settle(batch, arguments, error)))
        return false;
    warn_of_unused_mix_options(batch->layout, batch->warnings);
    copy_warnings(batch, arguments);
    warn_of_missing_text(batch, arguments);
    return true;
}

static bool lay_out_source(Batch *batch, const Arguments *arguments, GError **error)
{
    const char *source = arguments->operands[0];
    g_autoptr(Plan) plan = arguments_plan(arguments, batch->warnings, error);
    if (!plan)
        return false;
    if (!plan_text(plan, OPTION_MODEL))
        return source ? status_fail(error, "%s: names no model; add 'model: PATH' or pass --model",
                                    source)
                      : status_usage(error, "name a model or a manifest, as in: quantplan %s demo",
                                     commands[arguments->command].name);
    return lay_out(batch, plan, arguments, error);
}

bool batch_open(Batch *batch, const Arguments *arguments, GError **error)
{
    batch->warnings = warnings_new();
    warnings_copy(batch->warnings, arguments->warnings);
    meter_watch_hub(arguments);
    bool done = lay_out_source(batch, arguments, error);
    console_warnings(batch->warnings);
    return done;
}

/* Several layouts, and measuring their costs, may each warn of the same thing. */
static void show_new_warnings(void *context)
{
    Batch *batch = context;
    const GPtrArray *warnings = batch->job.warnings;
    meter_erase();
    guint known = batch->warnings->len;
    for (guint i = 0; i < warnings->len; i++) {
        const Warning *warning = warning_at(warnings, i);
        if (!warnings_contain(batch->warnings, warning->text))
            warnings_add(batch->warnings, warning->id, "%s", warning->text);
    }
    console_warnings(&(GPtrArray){batch->warnings->pdata + known, batch->warnings->len - known});
}

bool batch_work(Batch *batch, const Arguments *arguments, GError **error)
{
    bool writes = arguments->command == COMMAND_RUN;
    bool several = plan_has_several_types(batch->layout->plan);
    bool measures = arguments->flags[FLAG_MEASURE] || (writes && several && !arguments->part);
    bool works = writes || measures;
    g_autofree char *output = writes ? layout_output_pattern(batch->layout) : NULL;
    g_autoptr(GPtrArray) warnings = warnings_new();
    Job *job = &batch->job;
    *job = (Job){
        .manifest = arguments->operands[0],
        .part = arguments->part,
        .replace = arguments->flags[FLAG_FORCE],
        .threads = arguments->threads,
        .warnings = warnings,
        .on_open = show_new_warnings,
        .context = batch,
    };
    if (works || several)
        job->progress = meter_start(arguments, writes ? "Converting" : "Measuring");
    bool done = job_add_plan(job, batch->layout, output, measures, error) &&
                forecast_method(batch, job, writes, error) && (!works || job_run(job, error));
    show_new_warnings(batch);
    job->warnings = NULL;
    batch->seconds = meter_finish();
    return done;
}

bool batch_open_manifest(Batch *batch, const char *manifest, const char *model,
                         const Arguments *arguments, GError **error)
{
    batch->warnings = warnings_new();
    g_autoptr(Plan) plan = manifest_read(manifest, batch->warnings, error);
    if (plan && !plan_text(plan, OPTION_MODEL))
        plan_put(plan, OPTION_MODEL, model, ORIGIN_FLAG);
    bool done = plan && lay_out(batch, plan, arguments, error);
    console_warnings(batch->warnings);
    return done;
}
