#include "job/folder.h"

#include "job/output.h"

#include <stdio.h>
#include <unistd.h>

struct Folder {
    char *path;
    char *temporary; /* NULL once it has been renamed */
    bool existed, replace;
    GPtrArray *names;
};

/* `ours` is NULL, or the name of an entry that does not count. */
static bool check_empty(const char *path, const char *ours, GError **error)
{
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    const char *name = entries ? g_dir_read_name(entries) : NULL;
    if (name && g_strcmp0(name, ours) == 0)
        name = g_dir_read_name(entries);
    return (entries && !name) ||
           status_fail(error,
                       "%s: already exists; add --force to replace the model in it, or name "
                       "another folder",
                       path);
}

/* Where the temporary folder goes: inside one that exists, which may be a disk of its own. */
static char *place_for_temporary(const char *path)
{
    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        return g_strdup(path);
    g_autofree char *trimmed = g_strdup(path);
    while (g_str_has_suffix(trimmed, "/") && trimmed[1])
        *g_strrstr(trimmed, "/") = '\0';
    return g_path_get_dirname(trimmed);
}

bool folder_check(const char *path, uint64_t size, bool replace, uint64_t *free_bytes,
                  GError **error)
{
    bool exists = g_file_test(path, G_FILE_TEST_IS_DIR);
    if (!exists && g_file_test(path, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK))
        return status_fail(error, "%s: is a file, and this plan writes a folder; name another",
                           path);
    if (exists && !replace && !check_empty(path, NULL, error))
        return false;
    g_autofree char *place = place_for_temporary(path);
    return output_check_room(path, place, size, free_bytes, error);
}

bool folder_replaces(const char *name)
{
    return g_regex_match_simple("^model(-\\d+-of-\\d+)?\\.safetensors(\\.index\\.json)?$", name,
                                G_REGEX_RAW, 0);
}

Folder *folder_open(const char *path, uint64_t size, bool replace, GError **error)
{
    if (!folder_check(path, size, replace, NULL, error))
        return NULL;
    g_autofree char *place = place_for_temporary(path);
    g_autofree char *temporary = g_build_filename(place, "quantplan-XXXXXX.partial", NULL);
    if (!g_mkdtemp_full(temporary, 0777)) {
        status_errno(error, "%s: cannot create", path);
        return NULL;
    }
    Folder *folder = g_new(Folder, 1);
    *folder =
        (Folder){g_strdup(path), g_steal_pointer(&temporary), g_file_test(path, G_FILE_TEST_IS_DIR),
                 replace, g_ptr_array_new_with_free_func(g_free)};
    return folder;
}

static char *make_way(const char *root, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(root, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    if (g_mkdir_with_parents(parent, 0777) == 0)
        return g_steal_pointer(&path);
    status_errno(error, "%s: cannot create", parent);
    return NULL;
}

char *folder_file(Folder *folder, const char *name, GError **error)
{
    g_ptr_array_add(folder->names, g_strdup(name));
    return make_way(folder->temporary, name, error);
}

static bool is_ours(const Folder *folder, const char *name)
{
    return g_ptr_array_find_with_equal_func(folder->names, name, g_str_equal, NULL);
}

bool folder_check_strays(const Folder *folder, GError **error)
{
    static const char *const read_unasked[] = {
        "config.json",       "adapter_config.json",   "generation_config.json",
        "tokenizer.json",    "tokenizer_config.json", "tokenizer.model",
        "added_tokens.json", "chat_template.jinja",   "special_tokens_map.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(read_unasked); i++) {
        g_autofree char *path = g_build_filename(folder->path, read_unasked[i], NULL);
        if (!is_ours(folder, read_unasked[i]) && g_file_test(path, G_FILE_TEST_EXISTS))
            return status_fail(error,
                               "%s: belongs to another model, and readers would take it for this "
                               "one's; move it, or name another folder",
                               path);
    }
    return true;
}

/* Left beside the new ones, readers would prefer them or mix them in. */
static bool remove_earlier_weights(const Folder *folder, GError **error)
{
    g_autoptr(GDir) entries = g_dir_open(folder->path, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        g_autofree char *path = g_build_filename(folder->path, name, NULL);
        if (folder_replaces(name) && !is_ours(folder, name) && unlink(path) != 0)
            return status_errno(error, "%s: cannot remove these earlier weights", path);
    }
    return true;
}

bool folder_commit(Folder *folder, GError **error)
{
    if (!folder->existed) {
        if (rename(folder->temporary, folder->path) != 0)
            return status_errno(error, "%s: cannot create", folder->path);
        g_clear_pointer(&folder->temporary, g_free);
        return true;
    }
    /* Again, since files may have appeared during a long run. */
    g_autofree char *ours = g_path_get_basename(folder->temporary);
    if (!folder->replace && !check_empty(folder->path, ours, error))
        return false;
    for (guint i = 0; i < folder->names->len; i++) {
        g_autofree char *from = g_build_filename(folder->temporary, folder->names->pdata[i], NULL);
        g_autofree char *to = make_way(folder->path, folder->names->pdata[i], error);
        if (!to)
            return false;
        if (rename(from, to) != 0)
            return status_errno(error, "%s: cannot create", to);
    }
    return remove_earlier_weights(folder, error);
}

void folder_free(Folder *folder)
{
    if (!folder)
        return;
    for (guint i = 0; folder->temporary && i < folder->names->len; i++) {
        g_autofree char *path = g_build_filename(folder->temporary, folder->names->pdata[i], NULL);
        g_autofree char *parent = g_path_get_dirname(path);
        unlink(path);
        rmdir(parent);
    }
    if (folder->temporary)
        rmdir(folder->temporary);
    g_free(folder->temporary);
    g_free(folder->path);
    g_ptr_array_unref(folder->names);
    g_free(folder);
}
