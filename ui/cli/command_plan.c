/* `plan` and `run`, which differ in what they write. */
#include "cli/batch.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/meter.h"
#include "cli/report.h"
#include "job/job.h"
#include "plan/config/translation.h"

#include <stdio.h>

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
    /* Measuring costs read the same text. */
    for (guint i = warnings->len; i-- > 0;)
        if (g_ptr_array_find_with_equal_func(batch->warnings, warnings->pdata[i], g_str_equal,
                                             NULL))
            g_ptr_array_remove_index(warnings, i);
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
    g_autofree char *output = layout_output(batch.layout);
    g_autofree char *server = job_next_command(batch.layout, output);
    if (batch.layout->fit.memory)
        console_line("Once converted, serve it with: %s", server);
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
