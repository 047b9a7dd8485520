/* Which paths a job may write. */
#include "base/path.h"
#include "job/job.h"
#include "job/output/companions.h"
#include "job/output/folder.h"
#include "job/output/inputs.h"
#include "job/output/model_files.h"
#include "job/output/paths.h"
#include "plan/resolved_target.h"

/* By identity rather than by name, since the source may be links that lead into the folder. */
static bool holds_source(const OutputPaths *paths, const GPtrArray *inputs)
{
    const Model *model = paths->layout->catalog->model;
    if (model->folder && path_is_same(model->folder, paths->path))
        return true;
    g_autoptr(GPtrArray) weights = model_files_weights(paths->path);
    for (guint i = 0; i < weights->len; i++) {
        g_autofree char *file = g_build_filename(paths->path, weights->pdata[i], NULL);
        if (inputs_have_file(inputs, file))
            return true;
    }
    return false;
}

static bool check_folder(const OutputPaths *paths, const GPtrArray *inputs, GError **error)
{
    if (!g_file_test(paths->path, G_FILE_TEST_IS_DIR))
        return true;
    if (holds_source(paths, inputs))
        return status_fail(
            error,
            "%s: holds the source or an adapter, which is never replaced; name another folder",
            paths->path);
    g_autoptr(GPtrArray) names = companions_folder_names(paths);
    g_autoptr(GPtrArray) touched = folder_list_earlier(paths->path, names, false);
    for (guint i = 0; i < names->len; i++)
        g_ptr_array_add(touched, g_build_filename(paths->path, names->pdata[i], NULL));
    for (guint i = 0; i < touched->len; i++)
        if (inputs_need_entry(inputs, touched->pdata[i]))
            return inputs_refuse(touched->pdata[i], error);

    if (!(paths->layout->target.format->loaded_by & ENGINE_MLX_LM))
        return true;
    g_autofree char *other = folder_find_other_safetensors(paths->path, "model");
    return !other ||
           status_fail(error,
                       "%s: mlx-lm would load it as part of the model; move it, or name another "
                       "folder",
                       other);
}

bool paths_check_inputs(const OutputPaths *paths, const char *manifest, GError **error)
{
    const Layout *layout = paths->layout;
    g_autoptr(GPtrArray) inputs = inputs_list(layout->catalog->model, layout->plan, manifest);
    if (inputs_have_file(inputs, paths->path))
        return inputs_refuse(paths->path, error);
    if (paths->is_folder && !check_folder(paths, inputs, error))
        return false;
    for (guint i = paths->first; !paths->is_folder && i < paths->end; i++)
        if (inputs_have_file(inputs, paths->files->pdata[i]))
            return inputs_refuse(paths->files->pdata[i], error);

    const char *reused = plan_text(layout->plan, OPTION_REUSE);
    if (reused)
        g_ptr_array_add(inputs, g_strdup(reused));
    const char *staged = inputs_find_within(inputs, paths->staging);
    return !staged || status_fail(error,
                                  "%s: is one of the inputs, and lies in %s, which a run empties; "
                                  "move it, or name another output",
                                  staged, paths->staging);
}

bool job_writes_folder(const Layout *layout, const char *path)
{
    const Format *format = layout->target.format;
    return !format->single_file &&
           (format->needs_config || !path_ends_in(path, format->container->suffix));
}

/* Whether the name is that of a manifest, or of a file of weights other than `container`'s. */
static bool is_misnamed(const char *path, const Container *container)
{
    for (const Format *const *format = format_all(); *format; format++) {
        const char *suffix = (*format)->container->suffix;
        if (path_ends_in(path, suffix))
            return !container || !path_ends_in(path, container->suffix);
    }
    return g_str_equal(path, "-") || path_ends_in(path, ".yaml") || path_ends_in(path, ".yml");
}

static bool check_name(const OutputPaths *paths, GError **error)
{
    const Layout *layout = paths->layout;
    const Container *container = layout_container(layout);
    const char *path = paths->path;
    if (job_writes_folder(layout, path))
        return !is_misnamed(path, NULL) ||
               status_usage(error,
                            "%s: this plan writes a %s folder; name a folder, or choose another "
                            "--format, such as safetensors for one file",
                            path, layout->target.format->name);
    if (is_misnamed(path, container))
        return status_usage(error, "%s: this plan writes a %s file; name it so, as in model%s%s",
                            path, container->name, container->suffix,
                            container->describes_model ? ", or choose another --format" : "");
    return container->self_indexed || layout->shards->len == 1 ||
           status_usage(error,
                        "%s: this plan has %u shards; name a folder, or set the plan's output to "
                        "this file first",
                        path, layout->shards->len);
}

bool paths_check(const OutputPaths *paths, const char *manifest, uint64_t *free_bytes,
                 GError **error)
{
    return paths_check_inputs(paths, manifest, error) && check_name(paths, error) &&
           paths_check_room(paths, free_bytes, error);
}

bool job_check_output(const Layout *layout, const char *manifest, const char *path,
                      uint64_t *free_bytes, GError **error)
{
    g_autoptr(OutputPaths) paths = paths_new(layout, path, 0);
    return paths_check(paths, manifest, free_bytes, error);
}

bool job_output_is_taken(const Layout *layout, const char *path)
{
    g_autoptr(OutputPaths) paths = paths_new(layout, path, 0);
    return !paths_check_vacant(paths, NULL);
}

char *job_output_file(const Layout *layout, const char *path, unsigned part)
{
    g_autoptr(OutputPaths) paths = paths_new(layout, path, part);
    return g_strdup(paths->is_folder && !part ? path : paths->files->pdata[paths->first]);
}
