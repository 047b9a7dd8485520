/* `plan` and `run`, which differ in what they write. */
#include "cli/batch.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/report.h"
#include "job/projector_output.h"
#include "plan/config/translation.h"

#include <stdio.h>

static const ErrorStats *own_stats(const Batch *batch)
{
    return batch->job.count > 0 ? batch->job.outputs->stats : NULL;
}

static bool has_several(const Batch *batch)
{
    return job_model_count(&batch->job) > 1;
}

static void add_json_output(json_t *report, const Job *job, const JobOutput *output)
{
    g_autofree char *file = job_output_file(output->layout, output->path, job->part);
    json_object_set_new(report, "output", console_json_text(file));
    json_object_set_new(report, "resumed_weights",
                        json_integer((json_int_t)output->resumed_weights));
    json_object_set_new(report, "reused_tensors", json_integer((json_int_t)output->reused_tensors));
    if (output->layout->projector)
        json_object_set_new(json_object_get(report, "mmproj"), "written",
                            json_boolean(job_writes_projector(job, output->layout)));
    if (job->part)
        json_object_set_new(
            report, "part",
            json_pack("{si sI}", "number", job->part, "bytes", (json_int_t)output->bytes));
}

static void add_json_outputs(json_t *report, const Job *job)
{
    json_t *outputs = json_array();
    for (const JobOutput *output = job->outputs; output < job->outputs + job_model_count(job);
         output++) {
        json_t *one = report_json(output->layout, output->stats);
        if (output->path)
            add_json_output(one, job, output);
        json_array_append_new(outputs, one);
    }
    json_object_set_new(report, "outputs", outputs);
    g_autoptr(GPtrArray) lines = job_model_card(job);
    json_object_set_new(report, "card", console_json_texts(lines));
}

static json_t *batch_json(const Batch *batch)
{
    json_t *report = report_json(batch->layout, own_stats(batch));
    if (has_several(batch))
        add_json_outputs(report, &batch->job);
    report_json_forecast(report, &batch->forecast);
    console_json_warnings(report, batch->warnings);
    return report;
}

static void show_card(const Batch *batch)
{
    g_autoptr(GPtrArray) lines = job_model_card(&batch->job);
    console_line("%s", "");
    for (guint i = 0; i < lines->len; i++)
        console_line("%s", (char *)lines->pdata[i]);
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
        warnings_add(losses, "not-exported", "%s cannot carry %s", dialect->name,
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
    if (!batch_open(&batch, arguments, error))
        return false;
    /* Saving comes before a long measurement, but further types are checked only by the work. */
    bool works_first = plan_has_several_types(batch.layout->plan);
    if ((works_first && !batch_work(&batch, arguments, error)) ||
        (manifest &&
         !job_save_manifest(batch.layout, manifest, arguments->flags[FLAG_FORCE], error)) ||
        (!works_first && !batch_work(&batch, arguments, error)))
        return false;
    const ErrorStats *stats = own_stats(&batch);

    if (arguments->flags[FLAG_JSON]) {
        console_json(batch_json(&batch));
        return true;
    }
    if (!arguments->flags[FLAG_QUIET] && (!manifest || stats || arguments->flags[FLAG_VERBOSE]))
        report_tensors(batch.layout, stats);
    report_summary(batch.layout, stats, false);
    report_forecast(&batch.forecast);
    if (!has_several(&batch))
        report_better(batch.layout, arguments->threads);
    g_autofree char *output = layout_output(batch.layout);
    g_autofree char *server = job_next_command(batch.layout, output);
    if (batch.layout->fit.memory)
        console_line("Once converted, serve it with: %s", server);
    if (manifest) {
        g_autofree char *command = job_manifest_command(manifest);
        console_line("Saved the plan. Convert with: %s", command);
    }
    if (has_several(&batch))
        show_card(&batch);
    return true;
}

static void show_written(const Batch *batch, const JobOutput *output)
{
    const Job *job = &batch->job;
    guint shards = output->layout->shards->len;
    g_autofree char *file = job_output_file(output->layout, output->path, job->part);
    ShortText share = {""};
    if (job->part)
        share = text_short(", part %u of %u,", job->part, shards);
    else if (shards > 1 && !job_writes_folder(output->layout, output->path))
        share = text_short(" and %u more shard%s", shards - 1, text_plural(shards - 1));
    double rate = (double)(output->weights - output->resumed_weights) / batch->seconds;
    if (output->reused_tensors > 0)
        console_line("Copied %zu tensor%s from %s", output->reused_tensors,
                     text_plural(output->reused_tensors),
                     plan_text(output->layout->plan, OPTION_REUSE));
    console_line("Wrote %s%s in %s (%s weights/s)", file, share.text,
                 text_duration(batch->seconds).text, text_count((uint64_t)rate).text);
}

bool command_run(const Arguments *arguments, GError **error)
{
    g_auto(Batch) batch = {0};
    if (!batch_open(&batch, arguments, error) || !batch_work(&batch, arguments, error))
        return false;
    const Job *job = &batch.job;

    if (arguments->flags[FLAG_JSON]) {
        json_t *report = batch_json(&batch);
        add_json_output(report, job, job->outputs);
        json_object_set_new(report, "seconds", json_real(batch.seconds));
        console_json(report);
        return true;
    }
    for (size_t i = 0; !arguments->flags[FLAG_QUIET] && i < job_model_count(job); i++) {
        const JobOutput *output = &job->outputs[i];
        if (i > 0)
            console_line("%s", "");
        if (arguments->flags[FLAG_VERBOSE])
            report_tensors(output->layout, output->stats);
        report_summary(output->layout, output->stats, job_spares_projector(job, output->layout));
        report_better(output->layout, job->threads);
        show_written(&batch, output);
        g_autofree char *next = job_next_command(output->layout, output->path);
        console_line("%s: %s", job->part ? "Once all parts are there, try it" : "Try it", next);
    }
    if (has_several(&batch) && !arguments->part)
        show_card(&batch);
    return true;
}
