/* Which paths a job may write. */
#include "job/paths.h"

#include "job/folder.h"
#include "job/job.h"
#include "model/companion.h"
#include "plan/aim.h"
#include "plan/manifest.h"

static bool is_same_file(const char *known, const char *path)
{
    g_autoptr(Input) file = known ? input_open(known, NULL) : NULL;
    return file && input_is_at(file, path);
}

static bool is_read_by(const Model *model, const char *path)
{
    for (guint i = 0; i < model->inputs->len; i++)
        if (input_is_at(model->inputs->pdata[i], path))
            return true;
    return false;
}

/* config.json, the tokenizer's files and the like. */
static bool is_companion(const Model *model, const char *path)
{
    if (!model->folder)
        return false;
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *inside = g_build_filename(model->folder, name, NULL);
    return g_regex_match_simple(COMPANION_FILES, name, G_REGEX_RAW, 0) &&
           is_same_file(inside, path);
}

static bool is_named_as_input(const Plan *plan, const char *path)
{
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        const char *text =
            option == OPTION_OUTPUT || option == OPTION_REUSE ? NULL : plan_text(plan, option);
        if (text && option_is_path(option, text) && is_same_file(text, path))
            return true;
    }
    return false;
}

bool job_spares_inputs(const Model *model, const Plan *plan, const char *manifest, const char *path,
                       GError **error)
{
    bool is_input = is_companion(model, path) || is_same_file(manifest, path) ||
                    is_read_by(model, path) || is_named_as_input(plan, path);
    return !is_input ||
           status_fail(error,
                       "%s: is one of the inputs, which are never replaced; name another file",
                       path);
}

static bool is_same_folder(const char *one, const char *other)
{
    struct stat first, second;
    return one && stat(one, &first) == 0 && stat(other, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* By identity rather than by name, since the source may be links that lead into the folder. */
static bool spares_source_folder(const Model *model, const char *path, GError **error)
{
    bool is_source = is_same_folder(model->folder, path);
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    for (const char *name; !is_source && entries && (name = g_dir_read_name(entries));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        is_source = folder_replaces(name) && is_read_by(model, file);
    }
    return !is_source ||
           status_fail(error, "%s: holds the source, which is never replaced; name another folder",
                       path);
}

bool job_writes_folder(const Layout *layout, const char *path)
{
    const Format *format = layout->target.format;
    return !format->single_file && (format->needs_config || !aim_is_named(path, ".safetensors"));
}

static bool check_name(const Layout *layout, const char *path, GError **error)
{
    const Format *format = layout->target.format;
    bool is_gguf = format_is(format, FORMAT_GGUF), to_folder = job_writes_folder(layout, path);
    bool misnamed = g_str_equal(path, "-") || aim_is_named(path, ".yaml") ||
                    aim_is_named(path, ".yml") || (!is_gguf && aim_is_named(path, ".gguf")) ||
                    ((is_gguf || to_folder) && aim_is_named(path, ".safetensors"));
    if (misnamed && is_gguf)
        return status_usage(error,
                            "%s: this plan writes a GGUF file; name it so, as in model.gguf, or "
                            "choose another --format",
                            path);
    if (misnamed && to_folder)
        return status_usage(error,
                            "%s: this plan writes a %s folder; name a folder, or choose another "
                            "--format, such as safetensors for one file",
                            path, format->name);
    if (misnamed)
        return status_usage(
            error, "%s: this plan writes a safetensors file; name it so, as in model.safetensors",
            path);
    return to_folder || is_gguf || layout->shards->len == 1 ||
           status_usage(error,
                        "%s: this plan has %u shards; name a folder, or set the plan's output to "
                        "this file first",
                        path, layout->shards->len);
}

bool paths_check_site(const Site *site, const char *manifest, uint64_t *free_bytes, GError **error)
{
    const Layout *layout = site->layout;
    const Model *model = layout->catalog->model;
    if (!job_spares_inputs(model, layout->plan, manifest, site->path, error) ||
        !check_name(layout, site->path, error) ||
        (site->is_folder && !spares_source_folder(model, site->path, error)))
        return false;
    for (guint i = site->first; !site->is_folder && i < site->end; i++)
        if (!job_spares_inputs(model, layout->plan, manifest, site->files->pdata[i], error))
            return false;
    return site_check_room(site, free_bytes, error);
}

bool job_check_output(const Layout *layout, const char *manifest, const char *path,
                      uint64_t *free_bytes, GError **error)
{
    g_autoptr(Site) site = site_new(layout, path, 0);
    return paths_check_site(site, manifest, free_bytes, error);
}

bool job_output_is_taken(const Layout *layout, const char *path)
{
    g_autoptr(Site) site = site_new(layout, path, 0);
    return !site_check_vacant(site, NULL);
}

char *job_output_file(const Layout *layout, const char *path, unsigned part)
{
    g_autoptr(Site) site = site_new(layout, path, part);
    return g_strdup(site->is_folder && !part ? path : site->files->pdata[site->first]);
}

bool job_check_translation(const Layout *layout, const char *manifest, const char *path,
                           GError **error)
{
    if (!*path || g_str_equal(path, "-") ||
        g_regex_match_simple("\\.(gguf|safetensors)$", path, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return status_usage(error,
                            "a plan is saved as a manifest, such as plan.yaml, not as '%s'; to "
                            "convert, use quantplan run",
                            path);
    return job_spares_inputs(layout->catalog->model, layout->plan, manifest, path, error);
}

bool job_check_manifest(const Layout *layout, const char *path, GError **error)
{
    const char *tool = manifest_foreign_tool(path);
    if (tool)
        return status_fail(
            error,
            "%s: is a configuration of %s's, which a manifest never replaces; name another file",
            path, tool);
    return job_check_translation(layout, NULL, path, error);
}
