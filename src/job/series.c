#include "job/series.h"

#include "plan/resolved_target.h"

#include <string.h>

static bool holds_preset(const Format *format, const Preset *preset)
{
    return format_holds(format, format_own_type(format, preset->base));
}

/* One of the two plans' formats that holds both types, and that other programs read; or NULL. */
static const Format *shared_format(const Layout *first, const Plan *plan)
{
    ResolvedTarget resolved = resolve_target(plan, first->catalog->model, NULL);
    const Format *formats[] = {first->target.format, resolved.format};
    for (size_t i = 0; !plan_text(plan, OPTION_FORMAT) && i < G_N_ELEMENTS(formats); i++)
        if (!format_is(formats[i], FORMAT_SAFETENSORS) && holds_preset(formats[i], first->preset) &&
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

static Layout *lay_out(const Job *first, const char *type, GError **error)
{
    const Layout *own = first->layout;
    g_autoptr(Plan) plan = plan_copy(own->plan);
    plan_unset(plan, OPTION_ALSO_TYPE);
    plan_put(plan, OPTION_TYPE, type, ORIGIN_FLAG);
    if (!check_plan(own, plan, error))
        return NULL;
    g_autoptr(Layout) layout =
        layout_new(own->catalog, plan, own->imatrix, NULL, own->costs, error);
    if (!layout || !layout_is_provisional(layout))
        return g_steal_pointer(&layout);
    Job settling = *first;
    settling.layout = layout;
    if (first->progress)
        return job_settle(&settling, error);
    status_fail(error,
                "the mixed ratio of %s has yet to be measured; save the plan, and convert "
                "it with quantplan run",
                type);
    return NULL;
}

static void pass_on_warnings(const Job *first, const Layout *layout)
{
    for (guint i = 0; i < layout->warnings->len; i++) {
        const Warning *warning = warning_at(layout->warnings, i);
        if (warnings_contain(first->layout->warnings, warning->text))
            continue;
        if (g_str_has_prefix(warning->text, layout->preset->name))
            warnings_add(first->warnings, warning->id, "%s", warning->text);
        else
            warnings_add(first->warnings, warning->id, "%s: %s", layout->preset->name,
                         warning->text);
    }
}

static void add_job(Series *series, const Job *first, const Layout *layout, bool measures)
{
    Job *job = &series->jobs[series->count++];
    *job = *first;
    job->layout = layout;
    job->output = first->output ? layout_fill_path(layout, first->output) : NULL;
    job->stats = measures ? g_new0(ErrorStats, layout->count) : NULL;
    job->summary = g_new0(OutputSummary, 1);
}

static bool check_new_type(const Series *series, const Layout *layout, GError **error)
{
    for (const Job *job = series->jobs; job < series->jobs + series->count; job++)
        if (job->layout->preset == layout->preset)
            return status_usage(error, "the types come to %s twice; name it once",
                                layout->preset->name);
    return true;
}

static bool check_pattern(const Job *first, GError **error)
{
    const Plan *plan = first->layout->plan;
    if (!first->output || strstr(first->output, LAYOUT_TYPE_MARK))
        return true;
    status_usage(error,
                 "%s: would be the output of every type; put " LAYOUT_TYPE_MARK
                 " in its name, as in model-" LAYOUT_TYPE_MARK ".gguf",
                 first->output);
    return plan_says(plan, OPTION_OUTPUT, first->output) && plan_cite(plan, OPTION_OUTPUT, error);
}

Series *series_new(const Job *first, bool measures, GError **error)
{
    const Plan *plan = first->layout->plan;
    size_t others = plan_count(plan, OPTION_ALSO_TYPE);
    g_autoptr(Series) series = g_new(Series, 1);
    *series = (Series){g_new(Job, others + 1), 0,
                       g_ptr_array_new_with_free_func((GDestroyNotify)layout_free)};
    add_job(series, first, first->layout, measures);
    for (size_t i = 0; i < others; i++) {
        Layout *layout = lay_out(first, plan_value(plan, OPTION_ALSO_TYPE, i)->text, error);
        if (layout)
            g_ptr_array_add(series->layouts, layout);
        if (!layout || !check_new_type(series, layout, error)) {
            plan_prefix_error(plan, OPTION_ALSO_TYPE, error);
            return NULL;
        }
        pass_on_warnings(first, layout);
        add_job(series, first, layout, measures);
    }
    return others == 0 || check_pattern(first, error) ? g_steal_pointer(&series) : NULL;
}

void series_free(Series *series)
{
    if (!series)
        return;
    for (Job *job = series->jobs; job < series->jobs + series->count; job++) {
        g_free((char *)job->output);
        g_free(job->stats);
        g_free(job->summary);
    }
    g_free(series->jobs);
    g_ptr_array_unref(series->layouts);
    g_free(series);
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

static char *file_of(const Job *job)
{
    g_autofree char *output = job->output ? g_strdup(job->output) : layout_output(job->layout);
    g_autofree char *file = job_output_file(job->layout, output, 0);
    return g_canonicalize_filename(file, NULL);
}

/* The length of the folder that holds all the outputs, with its last slash. */
static size_t shared_folder(const Series *series)
{
    g_autofree char *first = file_of(series->jobs);
    size_t length = strlen(first);
    for (size_t i = 0; i < series->count; i++) {
        g_autofree char *file = file_of(&series->jobs[i]);
        while (first[length - 1] != '/' || strncmp(first, file, length) != 0)
            length--;
    }
    return length;
}

static char *card_row(const Job *job, size_t folder_length)
{
    const Layout *layout = job->layout;
    g_autofree char *file = file_of(job);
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
    double nmse = job->stats ? stats_mean_nmse(job->stats, layout->count) : 0;
    if (nmse > 0)
        g_string_append_printf(line, " %s | %.1f dB |", nmse_text(nmse).text, nmse_decibels(nmse));
    else if (job->stats)
        g_string_append(line, " none | exact |");
    return g_string_free(line, FALSE);
}

GPtrArray *series_card(const Series *series)
{
    bool measured = series->jobs->stats != NULL;
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(lines, g_strconcat("| File | Type | Size | Bits per weight |",
                                       measured ? " Weight error | SNR |" : "", NULL));
    g_ptr_array_add(lines, g_strconcat("|---|---|---:|---:|", measured ? "---:|---:|" : "", NULL));
    size_t folder_length = shared_folder(series);
    for (size_t i = 0; i < series->count; i++)
        g_ptr_array_add(lines, card_row(&series->jobs[i], folder_length));
    return lines;
}
