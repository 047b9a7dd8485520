#include "job/folder.h"

#include "base/path.h"
#include "job/output.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

bool folder_replaces(const char *name)
{
    return g_regex_match_simple("^model(-\\d+-of-\\d+)?\\.safetensors(\\.index\\.json)?$", name,
                                G_REGEX_RAW, 0);
}

bool folder_check_name(const char *path, GError **error)
{
    return g_file_test(path, G_FILE_TEST_IS_DIR) ||
           !g_file_test(path, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK) ||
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

/* Left beside the new ones, readers would prefer these or mix them in. */
static GPtrArray *list_other_weights(const char *path, const GPtrArray *shards)
{
    g_autoptr(GHashTable) ours = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < shards->len; i++)
        g_hash_table_add(ours, shards->pdata[i]);
    GPtrArray *others = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        bool is_our_index = shards->len > 1 && g_str_equal(name, "model.safetensors.index.json");
        if (folder_replaces(name) && !is_our_index && !g_hash_table_contains(ours, file))
            g_ptr_array_add(others, g_steal_pointer(&file));
    }
    return others;
}

bool folder_check_no_other_weights(const char *path, const GPtrArray *shards, GError **error)
{
    g_autoptr(GPtrArray) others = list_other_weights(path, shards);
    return others->len == 0 || refuse_taken(path, error);
}

bool folder_check_strays(const char *path, const char *ready, GError **error)
{
    static const char *const read_unasked[] = {
        "config.json",       "adapter_config.json",   "generation_config.json",
        "tokenizer.json",    "tokenizer_config.json", "tokenizer.model",
        "added_tokens.json", "chat_template.jinja",   "special_tokens_map.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(read_unasked); i++) {
        g_autofree char *theirs = g_build_filename(path, read_unasked[i], NULL);
        g_autofree char *ours = g_build_filename(ready, read_unasked[i], NULL);
        if (!g_file_test(ours, G_FILE_TEST_EXISTS) && g_file_test(theirs, G_FILE_TEST_EXISTS))
            return status_fail(error,
                               "%s: belongs to another model, and readers would take it for this "
                               "one's; move it, or name another folder",
                               theirs);
    }
    return true;
}

static bool move(const char *from, const char *to, GError **error)
{
    return rename(from, to) == 0 || status_errno(error, "%s: cannot create", to);
}

/* NOLINTNEXTLINE(misc-no-recursion): a model's folder is two levels deep. */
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
        if (!merge(entries->pdata[i], inside, replace, error))
            return false;
    }
    return path_sync_folder(to, error);
}

bool folder_publish(const char *path, const char *ready, const GPtrArray *shards, bool replace,
                    GError **error)
{
    if (g_file_test(ready, G_FILE_TEST_IS_DIR) && !merge(ready, path, replace, error))
        return false;
    g_autoptr(GPtrArray) others = list_other_weights(path, shards);
    for (guint i = 0; replace && i < others->len; i++)
        if (unlink(others->pdata[i]) != 0 && errno != ENOENT)
            return status_errno(error, "%s: cannot remove these earlier weights",
                                (char *)others->pdata[i]);
    g_autofree char *parent = g_build_filename(path, "..", NULL);
    return path_sync_folder(parent, error);
}
