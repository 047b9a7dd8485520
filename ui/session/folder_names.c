#include "session/folder_names.h"

#include "base/path.h"
#include "base/text.h"

#include <string.h>

static int compare_names(const void *a, const void *b)
{
    return text_compare_naturally(*(char *const *)a, *(char *const *)b);
}

GPtrArray *folder_names(const char *path, const char **typed_name)
{
    const char *slash = strrchr(path, '/');
    *typed_name = slash ? slash + 1 : path;
    g_autofree char *typed_folder = g_strndup(path, (size_t)(*typed_name - path));
    g_autofree char *folder = path_expand_home(slash ? typed_folder : ".");
    g_autoptr(GDir) entries = g_dir_open(folder, 0, NULL);
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        if (name[0] == '.' && (*typed_name)[0] != '.')
            continue;
        g_autofree char *entry = g_build_filename(folder, name, NULL);
        g_ptr_array_add(names,
                        g_strconcat(name, g_file_test(entry, G_FILE_TEST_IS_DIR) ? "/" : "", NULL));
    }
    g_ptr_array_sort(names, compare_names);
    return names;
}
