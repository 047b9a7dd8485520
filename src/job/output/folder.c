#include "job/output/folder.h"

#include "base/path.h"
#include "job/output/atomic_file.h"
#include "job/output/model_files.h"
#include "model/companion.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool folder_check_name(const char *path, GError **error)
{
    /* With a slash after it, a file would seem to be missing. */
    g_autofree char *entry = path_absolute(path);
    return g_file_test(entry, G_FILE_TEST_IS_DIR) ||
           !g_file_test(entry, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK) ||
           status_fail(error, "%s: is a file, and this plan writes a folder; name another", path);
}

static bool refuse_taken(const char *path, GError **error)
{
    return status_fail(
        error, "%s: already exists; add --force to replace the model in it, or name another folder",
        path);
}

bool folder_check_empty(const char *path, const char *ours, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return true;
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    const char *name = entries ? g_dir_read_name(entries) : NULL;
    if (name && g_str_equal(name, ours))
        name = g_dir_read_name(entries);
    return (entries && !name) || refuse_taken(path, error);
}

static bool has_name(const GPtrArray *names, const char *name)
{
    return g_ptr_array_find_with_equal_func((GPtrArray *)names, name, g_str_equal, NULL);
}

/* What a link to a folder leads to is not the output's to remove. */
static bool lies_behind_link(const char *path, const char *name)
{
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *subfolder = g_strdup_printf("%s/%.*s", path, (int)(slash - name), name);
        if (g_file_test(subfolder, G_FILE_TEST_IS_SYMLINK))
            return true;
    }
    return false;
}

GPtrArray *folder_list_earlier(const char *path, const GPtrArray *names, bool weights_only)
{
    g_autoptr(GPtrArray) found = model_files_weights(path);
    if (!weights_only) {
        g_ptr_array_extend_and_steal(found, model_files_companions(path));
        g_ptr_array_extend_and_steal(found, model_files_settings(path));
    }
    /* A file that names others comes before them here, and so goes after them: a removal that is
     * cut short can still find the rest. */
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    for (guint i = found->len; i-- > 0;)
        if (!has_name(names, found->pdata[i]) && !lies_behind_link(path, found->pdata[i]))
            g_ptr_array_add(paths, g_build_filename(path, found->pdata[i], NULL));
    return paths;
}

bool folder_check_no_other_weights(const char *path, const GPtrArray *names, GError **error)
{
    g_autoptr(GPtrArray) others = folder_list_earlier(path, names, true);
    return others->len == 0 || refuse_taken(path, error);
}

/* An adapter alone is no model, and may be all that there is of some training. */
static bool holds_model(const char *path)
{
    g_autoptr(GPtrArray) weights = model_files_weights(path);
    for (guint i = 0; i < weights->len; i++)
        if (!g_str_has_prefix(weights->pdata[i], "adapter_model"))
            return true;
    return false;
}

bool folder_check_strays(const char *path, const GPtrArray *names, bool replace, GError **error)
{
    if (replace && holds_model(path))
        return true;
    g_autoptr(GPtrArray) strays = folder_list_earlier(path, names, false);
    if (strays->len > 0)
        return status_fail(error,
                           "%s: belongs to another model, and engines would take it for this "
                           "one's; move it, or name another folder",
                           (char *)strays->pdata[0]);
    g_autofree char *config_path = g_build_filename(path, "config.json", NULL);
    g_autoptr(json_t) config = NULL;
    companion_read_json(NULL, path, "config.json", &config, NULL);
    if (has_name(names, "config.json") && g_file_test(config_path, G_FILE_TEST_EXISTS) &&
        !json_object_get(config, "model_type"))
        return status_fail(error,
                           "%s: is not a model's, so it is not replaced; move it, or name "
                           "another folder",
                           config_path);
    return true;
}

char *folder_find_other_safetensors(const char *path, const char *prefix)
{
    g_autoptr(GPtrArray) weights = model_files_weights(path);
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));)
        if (g_str_has_prefix(name, prefix) && g_str_has_suffix(name, ".safetensors") &&
            !has_name(weights, name))
            return g_build_filename(path, name, NULL);
    return NULL;
}

static bool move(const char *from, const char *to, GError **error)
{
    return rename(from, to) == 0 || status_errno(error, "%s: cannot create", to);
}

/* NOLINTNEXTLINE(misc-no-recursion): a model's folder is a few levels deep. */
static bool merge(const char *from, const char *to, bool replace, GError **error)
{
    if (!g_file_test(from, G_FILE_TEST_IS_DIR))
        return (replace || output_check_name(to, false, error)) && move(from, to, error);
    if (!g_file_test(to, G_FILE_TEST_EXISTS))
        return move(from, to, error);
    g_autoptr(GPtrArray) entries = path_list_newest_first(from);
    for (guint i = 0; i < entries->len; i++) {
        g_autofree char *name = g_path_get_basename(entries->pdata[i]);
        g_autofree char *inside = g_build_filename(to, name, NULL);
        /* A link to a folder is replaced like a file, so that nothing is written through it. */
        if (replace && g_file_test(entries->pdata[i], G_FILE_TEST_IS_DIR) &&
            g_file_test(inside, G_FILE_TEST_IS_SYMLINK))
            unlink(inside);
        if (!merge(entries->pdata[i], inside, replace, error))
            return false;
    }
    return path_sync_folder(to, error);
}

bool folder_publish(const char *path, const char *ready, const GPtrArray *earlier, bool replace,
                    GError **error)
{
    if (g_file_test(ready, G_FILE_TEST_IS_DIR) && !merge(ready, path, replace, error))
        return false;
    for (guint i = 0; replace && i < earlier->len; i++) {
        if (!output_remove_earlier(earlier->pdata[i], error))
            return false;
        /* A module's folder goes with its last file. */
        g_autofree char *subfolder = g_path_get_dirname(earlier->pdata[i]);
        if (!path_is_same(subfolder, path))
            rmdir(subfolder);
    }
    g_autofree char *parent = g_build_filename(path, "..", NULL);
    return path_sync_folder(parent, error);
}
