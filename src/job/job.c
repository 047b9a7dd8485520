#include "job/job.h"

#include "base/path.h"

#include "job/output.h"
#include "measure/encoding.h"
#include "plan/manifest.h"

#include <string.h>

typedef struct {
    const Layout *layout;
    Output *output; /* or NULL */
} Run;

static bool is_same_file(const char *known, const char *path)
{
    g_autoptr(Input) file = known ? input_open(known, NULL) : NULL;
    return file && input_is_at(file, path);
}

/* config.json, the tokenizer's files and the like. */
static bool is_companion(const Model *model, const char *path)
{
    static const char *const suffixes[] = {".json", ".model", ".jinja", ".txt"};
    if (!model->folder)
        return false;
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *inside = g_build_filename(model->folder, name, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++)
        if (g_str_has_suffix(name, suffixes[i]))
            return is_same_file(inside, path);
    return false;
}

static bool spares_inputs(const Layout *layout, const char *manifest, const char *path,
                          GError **error)
{
    const Model *model = layout->catalog->model;
    bool is_input = is_companion(model, path) || is_same_file(manifest, path) ||
                    is_same_file(plan_text(layout->plan, OPTION_IMATRIX), path);
    for (guint i = 0; i < model->inputs->len; i++)
        is_input |= input_is_at(model->inputs->pdata[i], path);
    return !is_input ||
           status_fail(error,
                       "%s: is one of the inputs, which are never replaced; name another file",
                       path);
}

bool job_check_output(const Layout *layout, const char *manifest, const char *path, GError **error)
{
    if (!spares_inputs(layout, manifest, path, error))
        return false;
    if (g_str_equal(path, "-") ||
        g_regex_match_simple("\\.(ya?ml|safetensors)$", path, G_REGEX_CASELESS, 0))
        return status_usage(
            error, "%s: a conversion writes a GGUF file; name it so, as in model.gguf", path);
    return true;
}

bool job_check_manifest(const Layout *layout, const char *path, GError **error)
{
    if (!*path || g_str_equal(path, "-") ||
        g_regex_match_simple("\\.(gguf|safetensors)$", path, G_REGEX_CASELESS, 0))
        return status_usage(error,
                            "a plan is saved as a manifest, such as plan.yaml, not as '%s'; to "
                            "convert, use quantplan run",
                            path);
    return spares_inputs(layout, NULL, path, error);
}

static bool run_slice(void *context, size_t tensor, Slice slice, Scratch *scratch, Stats *stats,
                      GError **error)
{
    const Run *run = context;
    const Catalog *catalog = run->layout->catalog;
    const Placement *stored = &run->layout->tensors[tensor];
    Encoding encoding = {catalog->model, &catalog->tensors[tensor], stored->type,
                         run->layout->imatrix};
    uint64_t row_bytes = type_bytes(stored->type, encoding.tensor->view->columns);
    return encoding_run(&encoding, slice, scratch, stats, error) &&
           (!run->output || output_write(run->output, stored->offset + slice.first_row * row_bytes,
                                         scratch->blocks, slice.rows * row_bytes, error));
}

static Output *start_file(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    if (!job_check_output(layout, job->manifest, job->output, error))
        return NULL;
    g_autoptr(Output) output = output_open(job->output, layout->bytes, job->replace, error);
    g_autoptr(GBytes) header = layout_header(layout);
    if (!output ||
        !output_write(output, 0, g_bytes_get_data(header, NULL), g_bytes_get_size(header), error))
        return NULL;
    return g_steal_pointer(&output);
}

bool job_run(const Job *job, GError **error)
{
    const Layout *layout = job->layout;
    g_autoptr(Output) output = job->output ? start_file(job, error) : NULL;
    if (job->output && !output)
        return false;

    g_autofree const View **views = g_new(const View *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        views[i] = layout->catalog->tensors[i].view;
    Run run = {layout, output};
    return slices_run(views, layout->count, run_slice, &run, job->stats, job->threads,
                      job->progress, error) &&
           (!output || output_commit(output, error));
}

bool job_save_manifest(const Layout *layout, const char *path, bool replace, GError **error)
{
    g_autofree char *text = manifest_text(layout->plan, path, error);
    if (!text || !job_check_manifest(layout, path, error))
        return false;
    size_t size = strlen(text);
    g_autoptr(GBytes) existing = input_read_all(path, size, NULL);
    if (existing && g_str_equal(g_bytes_get_data(existing, NULL), text))
        return true;
    g_autoptr(Output) output = output_open(path, size, replace, error);
    return output && output_write(output, 0, text, size, error) && output_commit(output, error);
}

static char *command_on(const char *command, const char *file)
{
    g_autofree char *path = g_strconcat(file[0] == '-' ? "./" : "", file, NULL);
    g_autofree char *word = text_shell_word(path);
    return g_strconcat(command, " ", word, NULL);
}

char *job_next_command(const Layout *layout, const char *output)
{
    return command_on(
        layout->catalog->export->readers ? "llama-cli -m" : "quantplan inspect", output);
}

char *job_manifest_command(const char *manifest)
{
    return command_on("quantplan run", manifest);
}
