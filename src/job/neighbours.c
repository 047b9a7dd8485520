#include "job/neighbours.h"

#include "base/path.h"
#include "model/shard_name.h"

#include <string.h>

/* One for each way that the GGUF of this name has been split, the newest first. */
static GPtrArray *list_first_shards(const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(GPtrArray) entries = path_list(folder);
    const char *slash = strrchr(path, '/');
    size_t folder_length = slash ? (size_t)(slash + 1 - path) : 0;
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < entries->len; i++) {
        g_autofree char *name = g_path_get_basename(entries->pdata[i]);
        g_autofree char *first = site_gguf_shard(path, 1, shard_name_parse(name).count);
        if (g_str_equal(name, first + folder_length))
            g_ptr_array_add(found, g_steal_pointer(&first));
    }
    path_sort_newest_first(found);
    return found;
}

char *neighbours_first_shard(const char *path)
{
    g_autoptr(GPtrArray) found = list_first_shards(path);
    return found->len > 0 ? g_strdup(found->pdata[0]) : NULL;
}

static void warn_of_other_cuts(const Site *site, GPtrArray *warnings)
{
    g_autoptr(GPtrArray) found = list_first_shards(site->path);
    if (g_file_test(site->path, G_FILE_TEST_IS_REGULAR))
        g_ptr_array_add(found, g_strdup(site->path));
    for (guint i = 0; i < found->len; i++) {
        const char *path = found->pdata[i];
        if (!g_str_equal(path, site->files->pdata[0]))
            warnings_add(warnings,
                         "%s: stays, since this output has another number of shards; remove it%s "
                         "if it is out of date",
                         path, g_str_equal(path, site->path) ? "" : " and its fellow shards");
    }
}

/* A header and a size are the same on every machine, which the label of a file's origin is not. */
static bool is_of_another_plan(const Site *site, const Placing *placing, guint shard)
{
    g_autoptr(Input) file = input_open(site->files->pdata[shard], NULL);
    if (!file)
        return false;
    size_t size;
    const void *header = g_bytes_get_data(placing->headers->pdata[shard], &size);
    g_autofree void *found = g_malloc(size);
    return file->size != g_array_index(site->layout->shards, Shard, shard).bytes ||
           (input_read(file, 0, found, size, NULL) && memcmp(found, header, size) != 0);
}

static void warn_of_foreign_parts(const Site *site, const Placing *placing, GPtrArray *warnings)
{
    for (guint i = 0; i < site->files->len; i++)
        if (i != site->first && is_of_another_plan(site, placing, i))
            warnings_add(warnings,
                         "%s: was written by another plan, and does not go with this part; write "
                         "it again with --part %u/%u --force",
                         (char *)site->files->pdata[i], i + 1, site->files->len);
}

void neighbours_warn(const Site *site, const Placing *placing, GPtrArray *warnings)
{
    if (format_is(site->layout->target.format, FORMAT_GGUF) && site->first == 0)
        warn_of_other_cuts(site, warnings);
    if (site->part)
        warn_of_foreign_parts(site, placing, warnings);
}
