/* A job's list of outputs: made from a plan's types, and tabulated for a model card. */
#include "job/job.h"
#include "job/projector_output.h"
#include "plan/resolved_target.h"

#include <string.h>

void job_add_output(Job *job, const Layout *layout, const char *path, bool measures)
{
    job->outputs = g_renew(JobOutput, job->outputs, job->count + 1);
    job->outputs[job->count++] = (JobOutput){
        .layout = layout,
        .path = path ? layout_fill_path(layout, path) : NULL,
        .stats = measures ? g_new0(ErrorStats, layout->count) : NULL,
    };
}

size_t job_model_count(const Job *job)
{
    size_t count = 0;
    while (count < job->count && !job->outputs[count].text_layout)
        count++;
    return count;
}

void job_clear(Job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        g_free(job->outputs[i].path);
        g_free(job->outputs[i].stats);
    }
    g_free(job->outputs);
    g_clear_pointer(&job->own_layouts, g_ptr_array_unref);
    *job = (Job){0};
}

static bool holds_preset(const Format *format, const Preset *preset)
{
    return format_holds(format, format_own_type(format, preset->base));
}

/* One of the two plans' formats that holds both types, and that an engine loads; or NULL. */
static const Format *shared_format(const Layout *first, const Plan *plan)
{
    ResolvedTarget resolved = resolve_target(plan, first->catalog->model, NULL);
    const Format *formats[] = {first->target.format, resolved.format};
    for (size_t i = 0; !plan_text(plan, OPTION_FORMAT) && i < G_N_ELEMENTS(formats); i++)
        if (!formats[i]->own_layout && holds_preset(formats[i], first->preset) &&
            holds_preset(formats[i], resolved.preset))
            return formats[i];
    return NULL;
}

static bool check_plan(const Layout *first, const Plan *plan, GError **error)
{
    if (first->budget)
        return status_usage(
            error,
            "--%s chooses the types itself, so it makes one output; drop it, or name one type",
            options[plan_budget(plan)].name);
    if (catalog_serves(first->catalog, plan))
        return true;
    const Format *shared = shared_format(first, plan);
    return status_usage(
        error,
        "%s and %s are for different formats, and one run writes one; convert them "
        "separately%s",
        first->preset->name, plan_text(plan, OPTION_TYPE),
        shared ? text_short(", or add --format %s, which holds both", shared->name).text : "");
}

/* The layout of the first's plan with another type. */
static Layout *lay_out(const Job *job, const Layout *first, const char *type, GError **error)
{
    g_autoptr(Plan) plan = plan_copy(first->plan);
    plan_unset(plan, OPTION_ALSO_TYPE);
    plan_put(plan, OPTION_TYPE, type, ORIGIN_FLAG);
    if (!check_plan(first, plan, error))
        return NULL;
    g_autoptr(Layout) layout =
        layout_new(first->catalog, plan, first->imatrix, NULL, first->costs, error);
    if (!layout || !layout_is_provisional(layout))
        return g_steal_pointer(&layout);
    if (job->progress)
        return job_settle(job, layout, error);
    status_fail(error,
                "the mixed ratio of %s has yet to be measured; save the plan, and convert "
                "it with quantplan run",
                type);
    return NULL;
}

static bool add_further_type(Job *job, const Layout *first, const char *type, const char *path,
                             bool measures, GError **error)
{
    Layout *layout = lay_out(job, first, type, error);
    if (!layout)
        return false;
    if (!job->own_layouts)
        job->own_layouts = g_ptr_array_new_with_free_func((GDestroyNotify)layout_free);
    g_ptr_array_add(job->own_layouts, layout);

    const char *name = layout->preset->name;
    for (const JobOutput *output = job->outputs; output < job->outputs + job->count; output++)
        if (output->layout->catalog == layout->catalog && output->layout->preset == layout->preset)
            return status_usage(error, "the types come to %s twice; name it once", name);
    /* The caller has shown the first layout's warnings. The others say which type they are of. */
    for (guint i = 0; i < layout->warnings->len; i++) {
        const Warning *warning = warning_at(layout->warnings, i);
        if (warnings_contain(first->warnings, warning->text))
            continue;
        if (g_str_has_prefix(warning->text, name))
            warnings_add(job->warnings, warning->id, "%s", warning->text);
        else
            warnings_add(job->warnings, warning->id, "%s: %s", name, warning->text);
    }
    job_add_output(job, layout, path, measures);
    return true;
}

bool job_add_plan(Job *job, const Layout *layout, const char *path, bool measures, GError **error)
{
    const Plan *plan = layout->plan;
    job_add_output(job, layout, path, measures);
    for (size_t i = 0; i < plan_count(plan, OPTION_ALSO_TYPE); i++) {
        const char *type = plan_value(plan, OPTION_ALSO_TYPE, i)->text;
        if (!add_further_type(job, layout, type, path, measures, error)) {
            plan_prefix_error(plan, OPTION_ALSO_TYPE, error);
            return false;
        }
    }
    projector_outputs_add(job);
    if (!plan_has_several_types(plan) || !path || strstr(path, LAYOUT_TYPE_MARK))
        return true;
    status_usage(error,
                 "%s: would be the output of every type; put " LAYOUT_TYPE_MARK
                 " in its name, as in model-" LAYOUT_TYPE_MARK ".gguf",
                 path);
    return plan_says(plan, OPTION_OUTPUT, path) && plan_cite(plan, OPTION_OUTPUT, error);
}

/* An underscore within a word means nothing to Markdown, and names are full of them. */
static void append_as_text(GString *line, const char *name)
{
    g_autofree char *text = text_printable(name);
    for (const char *at = text; *at; at++) {
        bool in_word = at > text && g_ascii_isalnum(at[-1]) && g_ascii_isalnum(at[1]);
        if (strchr("\\`*[]<>|&~$", *at) || (*at == '_' && !in_word))
            g_string_append_c(line, '\\');
        g_string_append_c(line, *at);
    }
}

static char *file_of(const JobOutput *output)
{
    g_autofree char *path = output->path ? g_strdup(output->path) : layout_output(output->layout);
    g_autofree char *file = job_output_file(output->layout, path, 0);
    return g_canonicalize_filename(file, NULL);
}

/* The length of the folder that holds all the outputs, with its last slash. */
static size_t shared_folder(const Job *job)
{
    g_autofree char *first = file_of(job->outputs);
    size_t length = strlen(first);
    for (size_t i = 0; i < job_model_count(job); i++) {
        g_autofree char *file = file_of(&job->outputs[i]);
        while (first[length - 1] != '/' || strncmp(first, file, length) != 0)
            length--;
    }
    return length;
}

static char *card_row(const JobOutput *output, size_t folder_length)
{
    const Layout *layout = output->layout;
    g_autofree char *file = file_of(output);
    GString *line = g_string_new("| ");
    append_as_text(line, file + folder_length);
    g_string_append_printf(line, " | %s", layout_type_name(layout).text);
    /* Such a method adds error to the weights, which would mislead without its name. */
    if (layout_refines(layout))
        g_string_append_printf(line, ", %s", layout_method(layout));
    g_string_append_printf(line, " | %s", text_bytes(layout->bytes).text);
    if (layout->shards->len > 1)
        g_string_append_printf(line, " in %u shards", layout->shards->len);
    g_string_append_printf(line, " | %.2f |", layout_bits_per_weight(layout));
    double nmse = output->stats ? stats_mean_nmse(output->stats, layout->count) : 0;
    if (nmse > 0)
        g_string_append_printf(line, " %s | %.1f dB |", nmse_text(nmse).text, nmse_decibels(nmse));
    else if (output->stats)
        g_string_append(line, " none | exact |");
    return g_string_free(line, FALSE);
}

GPtrArray *job_model_card(const Job *job)
{
    bool measured = job->outputs->stats != NULL;
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(lines, g_strconcat("| File | Type | Size | Bits per weight |",
                                       measured ? " Weight error | SNR |" : "", NULL));
    g_ptr_array_add(lines, g_strconcat("|---|---|---:|---:|", measured ? "---:|---:|" : "", NULL));
    size_t folder_length = shared_folder(job);
    for (size_t i = 0; i < job_model_count(job); i++)
        g_ptr_array_add(lines, card_row(&job->outputs[i], folder_length));
    return lines;
}
