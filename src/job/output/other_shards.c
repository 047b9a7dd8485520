#include "job/output/other_shards.h"

#include "base/path.h"
#include "job/output/atomic_file.h"
#include "job/output/inputs.h"
#include "model/shard_name.h"

#include <string.h>

/* The shards of the GGUF of this name, however it has been split, the newest first. */
static GPtrArray *list_shards(const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(GPtrArray) entries = path_list(folder);
    const char *slash = strrchr(path, '/');
    size_t folder_length = slash ? (size_t)(slash + 1 - path) : 0;
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < entries->len; i++) {
        g_autofree char *name = g_path_get_basename(entries->pdata[i]);
        ShardName numbers = shard_name_parse(name);
        g_autofree char *shard = site_gguf_shard(path, numbers.number, numbers.count);
        if (g_str_equal(name, shard + folder_length) && !g_file_test(shard, G_FILE_TEST_IS_DIR))
            g_ptr_array_add(found, g_steal_pointer(&shard));
    }
    path_sort_newest_first(found);
    return found;
}

char *neighbours_first_shard(const char *path)
{
    g_autoptr(GPtrArray) found = list_shards(path);
    for (guint i = 0; i < found->len; i++)
        if (shard_name_parse(found->pdata[i]).number == 1)
            return g_strdup(found->pdata[i]);
    return NULL;
}

/* The files of the site's name that are not its own. The first part looks after them. */
static GPtrArray *list_other_splits(const Site *site)
{
    if (!format_is(site->layout->target.format, FORMAT_GGUF) || site->first > 0)
        return g_ptr_array_new();
    GPtrArray *found = list_shards(site->path);
    bool names_shard = shard_name_parse(site->path).count > 0;
    if (!names_shard && g_file_test(site->path, G_FILE_TEST_IS_REGULAR))
        g_ptr_array_add(found, g_strdup(site->path));
    /* By identity, since a file of the site may be a link to one of them. */
    for (guint i = found->len; i-- > 0;)
        if (inputs_need_entry(site->files, found->pdata[i]))
            g_ptr_array_remove_index(found, i);
    return found;
}

/* llama-quantize replaces without being asked, and only the files that it writes. */
static bool removes_other_splits(const Job *job)
{
    return job->replace && !job->layout->plan->is_drop_in;
}

bool neighbours_remove_other_splits(const Site *site, const Job *job, GError **error)
{
    if (!removes_other_splits(job))
        return true;
    g_autoptr(GPtrArray) others = list_other_splits(site);
    g_autoptr(GPtrArray) inputs =
        inputs_list(job->layout->catalog->model, job->layout->plan, job->manifest);
    for (guint i = 0; i < others->len; i++)
        if (!inputs_have_file(inputs, others->pdata[i]) &&
            !output_remove_earlier(others->pdata[i], error))
            return false;
    return true;
}

static void warn_of_other_splits(const Site *site, GPtrArray *warnings)
{
    g_autoptr(GPtrArray) others = list_other_splits(site);
    for (guint i = 0; i < others->len; i++) {
        const char *path = others->pdata[i];
        ShardName shard = shard_name_parse(path);
        if (shard.number == 1)
            warnings_add(warnings,
                         "%s: stays, since this output has another number of shards; remove it%s "
                         "if it is out of date",
                         path, shard.count > 1 ? " and its fellow shards" : "");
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

void neighbours_warn(const Site *site, const Placing *placing, const Job *job)
{
    if (!removes_other_splits(job))
        warn_of_other_splits(site, job->warnings);
    if (site->part)
        warn_of_foreign_parts(site, placing, job->warnings);
}
