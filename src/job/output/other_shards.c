#include "job/output/other_shards.h"

#include "base/path.h"
#include "job/output/atomic_file.h"
#include "job/output/inputs.h"
#include "model/shard_name.h"

#include <string.h>

/* The shards of the file of this name, however it has been split, the newest first. */
static GPtrArray *list_shards(const Container *container, const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(GPtrArray) entries = path_list(folder);
    const char *slash = strrchr(path, '/');
    size_t folder_length = slash ? (size_t)(slash + 1 - path) : 0;
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < entries->len; i++) {
        g_autofree char *name = g_path_get_basename(entries->pdata[i]);
        ShardName numbers = shard_name_parse(name);
        g_autofree char *shard =
            paths_numbered_shard(container, path, numbers.number, numbers.count);
        if (g_str_equal(name, shard + folder_length) && !g_file_test(shard, G_FILE_TEST_IS_DIR))
            g_ptr_array_add(found, g_steal_pointer(&shard));
    }
    path_sort_newest_first(found);
    return found;
}

char *other_shards_first(const char *path)
{
    g_autoptr(GPtrArray) found = list_shards(format_named("gguf")->container, path);
    for (guint i = 0; i < found->len; i++)
        if (shard_name_parse(found->pdata[i]).number == 1)
            return g_strdup(found->pdata[i]);
    return NULL;
}

/* The files of the output's name that are not its own. Of several parts, the first sees to them. */
static GPtrArray *list_other_splits(const OutputPaths *paths)
{
    const Container *container = layout_container(paths->layout);
    if (!container->self_indexed || paths->first > 0)
        return g_ptr_array_new();
    GPtrArray *found = list_shards(container, paths->path);
    bool names_shard = shard_name_parse(paths->path).count > 0;
    if (!names_shard && g_file_test(paths->path, G_FILE_TEST_IS_REGULAR))
        g_ptr_array_add(found, g_strdup(paths->path));
    /* By identity, since a file of the output may be a link to one of them. */
    for (guint i = found->len; i-- > 0;)
        if (inputs_need_entry(paths->files, found->pdata[i]))
            g_ptr_array_remove_index(found, i);
    return found;
}

/* llama-quantize replaces without being asked, and only the files that it writes. */
static bool removes_other_splits(const OutputPaths *paths, const Job *job)
{
    return job->replace && !paths->layout->plan->is_drop_in;
}

bool other_shards_remove(const OutputPaths *paths, const Job *job, GError **error)
{
    if (!removes_other_splits(paths, job))
        return true;
    g_autoptr(GPtrArray) others = list_other_splits(paths);
    g_autoptr(GPtrArray) inputs =
        inputs_list(paths->layout->catalog->model, paths->layout->plan, job->manifest);
    for (guint i = 0; i < others->len; i++)
        if (!inputs_have_file(inputs, others->pdata[i]) &&
            !output_remove_earlier(others->pdata[i], error))
            return false;
    return true;
}

static void warn_of_other_splits(const OutputPaths *paths, GPtrArray *warnings)
{
    g_autoptr(GPtrArray) others = list_other_splits(paths);
    for (guint i = 0; i < others->len; i++) {
        const char *path = others->pdata[i];
        ShardName shard = shard_name_parse(path);
        if (shard.number == 1)
            warnings_add(warnings, "other-shards-stay",
                         "%s: stays, since this output has another number of shards; remove it%s "
                         "if it is out of date",
                         path, shard.count > 1 ? " and its fellow shards" : "");
    }
}

/* A header and a size are the same on every machine, which the label of a file's origin is not. */
static bool is_of_another_plan(const OutputPaths *paths, const FileMap *map, guint shard)
{
    g_autoptr(Input) file = input_open(paths->files->pdata[shard], NULL);
    if (!file)
        return false;
    size_t size;
    const void *header = g_bytes_get_data(map->headers->pdata[shard], &size);
    g_autofree void *found = g_malloc(size);
    return file->size != g_array_index(paths->layout->shards, Shard, shard).bytes ||
           (input_read(file, 0, found, size, NULL) && memcmp(found, header, size) != 0);
}

static void warn_of_foreign_parts(const OutputPaths *paths, const FileMap *map, GPtrArray *warnings)
{
    for (guint i = 0; i < paths->files->len; i++)
        if (i != paths->first && is_of_another_plan(paths, map, i))
            warnings_add(warnings, "part-of-other-plan",
                         "%s: was written by another plan, and does not go with this part; write "
                         "it again with --part %u/%u --force",
                         (char *)paths->files->pdata[i], i + 1, paths->files->len);
}

void other_shards_warn(const OutputPaths *paths, const FileMap *map, const Job *job)
{
    if (!removes_other_splits(paths, job))
        warn_of_other_splits(paths, job->warnings);
    if (paths->part)
        warn_of_foreign_parts(paths, map, job->warnings);
}
