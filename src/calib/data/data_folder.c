#include "calib/data/data_folder.h"

#include "base/path.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The JSON files are those that Hugging Face's datasets writes beside its data, and
 * an output or its unfinished work may lie in the folder too. */
#define NOT_DATA                                                                                   \
    "^(\\.|(readme|licen[cs]e|copying)([.-]|_.*md$|$)|__(pycache__|MACOSX)$|desktop\\.ini$|"       \
    "(dataset_infos?|dataset_dict|state)\\.json$)|(~|\\.(gguf|safetensors|partial))$"

typedef struct {
    GRegex *not_data;
    GHashTable *seen; /* the folders' real paths, since links may form a loop */
    GPtrArray *files;
} FolderWalk;

static int compare_names(const void *first, const void *second)
{
    const char *a = *(char *const *)first, *b = *(char *const *)second;
    int order = text_compare_naturally(a, b);
    return order ? order : strcmp(a, b);
}

static bool walk_folder(const FolderWalk *walk, const char *folder, GError **error)
{
    char *real = access(folder, R_OK | X_OK) == 0 ? realpath(folder, NULL) : NULL;
    if (!real)
        return status_errno(error, "%s: cannot open", folder);
    if (!g_hash_table_add(walk->seen, real))
        return true;
    g_autoptr(GPtrArray) paths = path_list(folder);
    g_ptr_array_sort(paths, compare_names);
    for (guint i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        struct stat status;
        if (g_regex_match(walk->not_data, strrchr(path, '/') + 1, 0, NULL))
            continue;
        if (stat(path, &status) != 0)
            return status_errno(error, "%s: cannot open", path);
        if (S_ISREG(status.st_mode))
            g_ptr_array_add(walk->files, g_strdup(path));
        else if (S_ISDIR(status.st_mode) && !walk_folder(walk, path, error))
            return false;
    }
    return true;
}

GPtrArray *data_folder_list(const char *folder, GError **error)
{
    g_autoptr(GRegex) not_data = g_regex_new(NOT_DATA, G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, free, NULL);
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    if (!walk_folder(&(FolderWalk){not_data, seen, files}, folder, error))
        return NULL;
    if (files->len > 0)
        return g_steal_pointer(&files);
    status_set(error, STATUS_FAILED,
               "%s: has no files of data; name a file or a folder of text, JSON or CSV", folder);
    return NULL;
}
