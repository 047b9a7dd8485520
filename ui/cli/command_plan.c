/* `plan` and `run`, which differ in what they write. */
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/meter.h"
#include "cli/report.h"
#include "job/job.h"
#include "model/hub/fetch.h"
#include "plan/config/translation.h"

#include <stdio.h>

typedef struct {
    Catalog *catalog;
    Imatrix *imatrix;
    Layout *layout;
    Stats *stats; /* with --measure */
    GPtrArray *warnings;
} Batch;

static void batch_clear(Batch *batch)
{
    g_free(batch->stats);
    g_clear_pointer(&batch->layout, layout_free);
    g_clear_pointer(&batch->imatrix, imatrix_close);
    g_clear_pointer(&batch->catalog, catalog_free);
    g_clear_pointer(&batch->warnings, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Batch, batch_clear)

/* The planner keeps quiet about these, since there the ratio is one key away. */
static void warn_of_idle_mix_options(const Plan *plan, GPtrArray *warnings)
{
    static const OptionId dependent[] = {OPTION_MIX_TYPE, OPTION_MIX_PRIORITY, OPTION_MIX_ORDER};
    for (size_t i = 0; i < G_N_ELEMENTS(dependent); i++)
        if (plan_text(plan, dependent[i]) && !plan_text(plan, OPTION_MIX_RATIO) &&
            plan_mix_ratio(plan) == 0)
            warnings_add(warnings, "--%s has no effect without --mix-ratio",
                         options[dependent[i]].name);
}

static bool settle(Batch *batch, const Arguments *arguments, GError **error)
{
    g_autoptr(Layout) provisional = batch->layout;
    Job job = {.layout = provisional,
               .threads = arguments->threads,
               .progress = meter_start(arguments, "Ranking")};
    batch->layout = job_settle(&job, error);
    meter_finish();
    return batch->layout != NULL;
}

static bool lay_out(Batch *batch, const Arguments *arguments, GError **error)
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

    warn_of_idle_mix_options(plan, batch->warnings);
    if (!(batch->catalog = catalog_open(plan, NULL, error)))
        return false;
    warnings_copy(batch->warnings, batch->catalog->model->warnings);
    warnings_copy(batch->warnings, batch->catalog->export->warnings);
    if (plan_imatrix(plan) &&
        !(batch->imatrix = hub_open_imatrix(plan_imatrix(plan), batch->warnings, error)))
        return plan_cite(plan, OPTION_IMATRIX, error);
    if (!(batch->layout = layout_new(batch->catalog, plan, batch->imatrix, NULL, error)) ||
        (batch->layout->unmeasured->len > 0 && !settle(batch, arguments, error)))
        return false;
    warnings_copy(batch->warnings, batch->layout->warnings);
    if (arguments->flags[FLAG_MEASURE])
        batch->stats = g_new0(Stats, batch->layout->count);
    return true;
}

static bool batch_open(Batch *batch, const Arguments *arguments, GError **error)
{
    batch->warnings = warnings_new();
    warnings_copy(batch->warnings, arguments->warnings);
    meter_watch_hub(arguments);
    bool done = lay_out(batch, arguments, error);
    console_warnings(batch->warnings);
    return done;
}

static bool work(const Batch *batch, const Arguments *arguments, const char *output,
                 double *seconds, GError **error)
{
    g_autoptr(GPtrArray) warnings = warnings_new();
    Job job = {
        .layout = batch->layout,
        .manifest = arguments->operands[0],
        .output = output,
        .replace = arguments->flags[FLAG_FORCE],
        .stats = batch->stats,
        .threads = arguments->threads,
        .progress = meter_start(arguments, output ? "Converting" : "Measuring"),
        .warnings = warnings,
    };
    bool done = job_run(&job, error);
    *seconds = meter_finish();
    console_warnings(warnings);
    warnings_copy(batch->warnings, warnings);
    return done;
}

static json_t *batch_json(const Batch *batch)
{
    json_t *report = report_json(batch->layout, batch->stats);
    json_object_set_new(report, "warnings", console_json_texts(batch->warnings));
    return report;
}

static bool export_plan(const Arguments *arguments, GError **error)
{
    const char *path = arguments->flags[FLAG_OUTPUT];
    const Dialect *dialect = dialect_named(arguments->flags[FLAG_EXPORT], error);
    if (dialect && arguments->flags[FLAG_MEASURE])
        return status_usage(error, "an export holds no measurements; drop --measure or --export");
    g_auto(Batch) batch = {0};
    if (!dialect || !batch_open(&batch, arguments, error))
        return false;
    g_autoptr(Translation) translation = translation_new(batch.layout, dialect, error);
    if (!translation ||
        (path && !job_save_translation(batch.layout, arguments->operands[0], translation->text,
                                       path, arguments->flags[FLAG_FORCE], error)))
        return false;

    g_autoptr(GPtrArray) losses = warnings_new();
    for (guint i = 0; i < translation->losses->len; i++)
        warnings_add(losses, "%s cannot carry %s", dialect->name,
                     (char *)translation->losses->pdata[i]);
    console_warnings(losses);
    warnings_copy(batch.warnings, losses);
    if (arguments->flags[FLAG_JSON]) {
        json_t *report = batch_json(&batch);
        json_object_set_new(report, "export", console_json_text(translation->text));
        console_json(report);
    } else if (!path) {
        fputs(translation->text, stdout); /* already escaped, for YAML or for a shell */
    } else if (!arguments->flags[FLAG_QUIET]) {
        console_line("Saved the plan for %s in %s", dialect->name, path);
    }
    return true;
}

bool command_plan(const Arguments *arguments, GError **error)
{
    if (arguments->flags[FLAG_EXPORT])
        return export_plan(arguments, error);
    const char *manifest = arguments->flags[FLAG_OUTPUT];
    g_auto(Batch) batch = {0};
    double seconds;
    if (!batch_open(&batch, arguments, error) ||
        (manifest &&
         !job_save_manifest(batch.layout, manifest, arguments->flags[FLAG_FORCE], error)) ||
        (batch.stats && !work(&batch, arguments, NULL, &seconds, error)))
        return false;

    if (arguments->flags[FLAG_JSON]) {
        console_json(batch_json(&batch));
        return true;
    }
    if (!arguments->flags[FLAG_QUIET] &&
        (!manifest || batch.stats || arguments->flags[FLAG_VERBOSE]))
        report_tensors(batch.layout, batch.stats);
    report_summary(batch.layout, batch.stats);
    if (manifest) {
        g_autofree char *command = job_manifest_command(manifest);
        console_line("Saved the plan. Convert with: %s", command);
    }
    return true;
}

bool command_run(const Arguments *arguments, GError **error)
{
    g_auto(Batch) batch = {0};
    if (!batch_open(&batch, arguments, error))
        return false;
    const Layout *layout = batch.layout;
    g_autofree char *output = layout_output(layout);
    double seconds;
    if (!work(&batch, arguments, output, &seconds, error))
        return false;

    if (arguments->flags[FLAG_JSON]) {
        json_t *report = batch_json(&batch);
        json_object_set_new(report, "output", console_json_text(output));
        json_object_set_new(report, "seconds", json_real(seconds));
        console_json(report);
    } else if (!arguments->flags[FLAG_QUIET]) {
        if (arguments->flags[FLAG_VERBOSE])
            report_tensors(layout, batch.stats);
        report_summary(layout, batch.stats);
        g_autofree char *next = job_next_command(layout, output);
        console_line("Wrote %s in %s (%s weights/s)", output, text_duration(seconds).text,
                     text_count((uint64_t)((double)layout->weights / seconds)).text);
        console_line("Try it: %s", next);
    }
    return true;
}
