#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_STEPS_UP = 2, MAX_OPEN_FOLDERS = 8 };

char *path_expand_home(const char *path)
{
    if (path[0] == '~' && (!path[1] || path[1] == '/'))
        return g_strconcat(g_get_home_dir(), path + 1, NULL);
    return g_strdup(path);
}

char *path_beside(const char *file, const char *path)
{
    g_autofree char *expanded = path_expand_home(path);
    g_autofree char *folder = g_path_get_dirname(file);
    if (g_path_is_absolute(expanded) || g_str_equal(folder, "."))
        return g_steal_pointer(&expanded);
    return g_build_filename(folder, expanded, NULL);
}

char *path_absolute(const char *path)
{
    g_autofree char *trimmed = g_strdup(path);
    for (size_t end = strlen(trimmed); end > 1 && trimmed[end - 1] == '/';)
        trimmed[--end] = '\0';
    g_autofree char *folder = g_path_get_dirname(trimmed);
    g_autofree char *name = g_path_get_basename(trimmed);
    g_autofree char *real = realpath(folder, NULL);
    return real ? g_canonicalize_filename(name, real) : g_canonicalize_filename(trimmed, NULL);
}

bool path_is_same(const char *one, const char *other)
{
    struct stat first, second;
    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

char *path_skip_detours(const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    g_autoptr(GString) direct = g_string_new(g_path_is_absolute(path) ? "/" : "");
    unsigned missing = 0; /* of the names at its end, each of which has a slash after it */
    bool skipped = false;
    for (GStrv name = names; *name; name++) {
        if (!**name || g_str_equal(*name, "."))
            continue;
        if (missing > 0 && g_str_equal(*name, "..")) {
            const char *slash = g_strrstr_len(direct->str, (gssize)direct->len - 1, "/");
            g_string_truncate(direct, slash ? (size_t)(slash + 1 - direct->str) : 0);
            missing--;
            skipped = true;
            continue;
        }
        struct stat file;
        g_string_append(direct, *name);
        missing += lstat(direct->str, &file) != 0 && errno == ENOENT;
        g_string_append_c(direct, '/');
    }
    if (!skipped)
        return g_strdup(path);
    if (direct->len > 1 && !g_str_has_suffix(path, "/"))
        g_string_truncate(direct, direct->len - 1);
    return g_strdup(direct->len > 0 ? direct->str : ".");
}

char *path_seen_from(const char *file, const char *path)
{
    g_autofree char *target = path_absolute(path);
    g_autofree char *ancestor = path_absolute(file);
    g_autoptr(GString) relative = g_string_new(NULL);
    for (int steps = 0; steps <= MAX_STEPS_UP; steps++) {
        *strrchr(ancestor, '/') = '\0';
        size_t length = strlen(ancestor);
        if (length == 0)
            break;
        if (g_str_equal(target, ancestor))
            return g_strdup(steps ? relative->str : ".");
        if (g_str_has_prefix(target, ancestor) && target[length] == '/')
            return g_strconcat(relative->str, target + length + 1, NULL);
        g_string_append(relative, "../");
    }
    return g_steal_pointer(&target);
}

bool path_store(const char *path, const void *contents, size_t size, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_mkdir_with_parents(folder, 0700) != 0)
        return status_errno(error, "%s: cannot create", folder);
    return g_file_set_contents_full(
        path, contents, (gssize)size,
        G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, 0600, error);
}

#ifndef HAVE_STRUCT_STAT_ST_MTIM
#define st_mtim st_mtimespec
#endif

FileStamp path_stamp_written(const struct stat *file)
{
    return (FileStamp){file->st_size, file->st_mtim.tv_sec, file->st_mtim.tv_nsec};
}

bool path_sync_folder(const char *folder, GError **error)
{
    /* A folder may be closed to reading, and some file systems sync none. */
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return true;
    bool done = fsync(descriptor) == 0 || errno == EINVAL || errno == ENOTSUP ||
                status_errno(error, "%s: cannot write", folder);
    close(descriptor);
    return done;
}

static int remove_entry(const char *path, const struct stat *file G_GNUC_UNUSED,
                        int kind G_GNUC_UNUSED, struct FTW *place G_GNUC_UNUSED)
{
    remove(path);
    return 0;
}

void path_remove_tree(const char *path)
{
    nftw(path, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

static time_t modified(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 ? file.st_mtime : 0;
}

static int compare_ages(const void *a, const void *b)
{
    time_t first = modified(*(char *const *)a), second = modified(*(char *const *)b);
    return (first < second) - (first > second);
}

GPtrArray *path_list(const char *folder)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) entries = g_dir_open(folder, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));)
        g_ptr_array_add(paths, g_build_filename(folder, name, NULL));
    return paths;
}

void path_sort_newest_first(GPtrArray *paths)
{
    g_ptr_array_sort(paths, compare_ages);
}

GPtrArray *path_list_newest_first(const char *folder)
{
    GPtrArray *paths = path_list(folder);
    path_sort_newest_first(paths);
    return paths;
}
