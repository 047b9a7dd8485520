#include "job/output/paths.h"

#include "base/path.h"
#include "job/job.h"
#include "job/output/atomic_file.h"
#include "job/output/companions.h"
#include "job/output/folder.h"
#include "job/output/staging.h"
#include "model/shard_name.h"
#include "plan/resolved_target.h"

#include <limits.h>
#include <string.h>

#define STAGING_SUFFIX ".partial"
#define STAGING_IN_FOLDER "quantplan" STAGING_SUFFIX

/* A new string. */
static char *without_shard_numbers(const char *path, const Container *container)
{
    ShardName shard = shard_name_parse(path);
    if (shard.count == 0)
        return g_strdup(path);
    const char *after = shard.rest + strlen("-of-");
    after += strspn(after, G_CSET_DIGITS);
    if (*after && g_ascii_strcasecmp(after, container->suffix) != 0)
        return g_strdup(path);
    return g_strdup_printf("%.*s%s", (int)shard.stem_length, path, container->suffix);
}

char *paths_numbered_shard(const Container *container, const char *path, guint number, guint count)
{
    g_autofree char *whole =
        container->self_indexed ? without_shard_numbers(path, container) : g_strdup(path);
    return container->shard_path(whole, text_short("-%05u-of-%05u", number, count).text);
}

char *paths_whole_name(const Layout *layout, const char *path)
{
    return layout_numbers_shards(layout) ? without_shard_numbers(path, layout_container(layout))
                                         : g_strdup(path);
}

static char *shard_path(const OutputPaths *paths, guint shard)
{
    const Container *container = layout_container(paths->layout);
    bool is_numbered = layout_numbers_shards(paths->layout);
    if (is_numbered && (paths->is_folder || container->self_indexed))
        return paths_numbered_shard(container, paths->path, shard + 1, paths->layout->shards->len);
    return paths->is_folder ? container->shard_path(paths->path, "") : g_strdup(paths->path);
}

/* PATH.partial. Where the output is a link, its target is what is replaced, so with
 * `follows_link` the work goes on the target's disk. */
static char *staging_beside(const char *path, bool follows_link)
{
    g_autofree char *target = follows_link ? output_target(path) : g_strdup(path);
    while (g_str_has_suffix(target, "/") && target[1])
        *strrchr(target, '/') = '\0';
    g_autofree char *name = g_path_get_basename(target);
    if (strlen(name) + strlen(STAGING_SUFFIX) <= NAME_MAX)
        return g_strconcat(target, STAGING_SUFFIX, NULL);
    g_autofree char *folder = g_path_get_dirname(target);
    g_autofree char *shorter = g_compute_checksum_for_string(G_CHECKSUM_MD5, name, -1);
    return g_strconcat(folder, "/", shorter, STAGING_SUFFIX, NULL);
}

/* A folder that exists may be a disk of its own, so the staging folder goes inside it. One
 * that lies beside it is from a run that made the folder, or that began before someone did. */
static char *staging_of_whole(const OutputPaths *paths)
{
    bool is_split_file = !paths->is_folder && layout_numbers_shards(paths->layout);
    g_autofree char *whole =
        is_split_file ? without_shard_numbers(paths->path, layout_container(paths->layout))
                      : g_strdup(paths->path);
    char *beside = staging_beside(whole, !is_split_file);
    if (!paths->is_folder || !g_file_test(paths->path, G_FILE_TEST_IS_DIR) ||
        g_file_test(beside, G_FILE_TEST_IS_DIR))
        return beside;
    g_free(beside);
    return g_build_filename(paths->path, STAGING_IN_FOLDER, NULL);
}

static char *staging_of_part(const OutputPaths *paths, guint shard)
{
    return staging_beside(paths->files->pdata[shard], !paths->is_folder);
}

/* With its dot, a folder that is yet to be made would hold its own staging folder. */
static char *without_final_dots(const char *path)
{
    char *plain = g_strdup(path);
    while (g_str_has_suffix(plain, "/.") || g_str_has_suffix(plain, "/./"))
        *strrchr(plain, '.') = '\0';
    return plain;
}

OutputPaths *paths_new(const Layout *layout, const char *path, unsigned part)
{
    guint count = layout->shards->len;
    g_assert(part <= count);
    OutputPaths *paths = g_new(OutputPaths, 1);
    g_autofree char *direct = path_skip_detours(path);
    *paths = (OutputPaths){layout,
                           .path = without_final_dots(direct),
                           .is_folder = job_writes_folder(layout, path),
                           .part = part,
                           .first = part ? part - 1 : 0,
                           .end = part ? part : count,
                           .files = g_ptr_array_new_with_free_func(g_free)};
    for (guint i = 0; i < count; i++)
        g_ptr_array_add(paths->files, shard_path(paths, i));
    for (guint i = paths->first; i < paths->end; i++)
        paths->bytes += g_array_index(layout->shards, Shard, i).bytes;
    paths->detour = g_str_equal(direct, path) ? NULL : g_path_get_dirname(path);
    paths->staging = part ? staging_of_part(paths, paths->first) : staging_of_whole(paths);
    paths->calibration = g_build_filename(paths->staging, "calibration", NULL);
    paths->ready = g_build_filename(paths->staging, "ready", NULL);
    return paths;
}

void paths_free(OutputPaths *paths)
{
    if (!paths)
        return;
    g_free(paths->detour);
    g_free(paths->path);
    g_ptr_array_unref(paths->files);
    g_free(paths->staging);
    g_free(paths->calibration);
    g_free(paths->ready);
    g_free(paths);
}

char *paths_staged_shard(const OutputPaths *paths, guint shard)
{
    return g_build_filename(paths->staging, text_short("weights-%u", shard + 1).text, NULL);
}

char *paths_ready_shard(const OutputPaths *paths, guint shard)
{
    g_autofree char *name = g_path_get_basename(paths->files->pdata[shard]);
    return g_build_filename(paths->ready, name, NULL);
}

static bool makes_parents(const OutputPaths *paths)
{
    return plan_says(paths->layout->plan, OPTION_PARENTS, "true");
}

/* The staging folder's parent or, where a run would create that, its nearest ancestor that exists.
 */
static char *existing_parent(const OutputPaths *paths)
{
    char *folder = g_path_get_dirname(paths->staging);
    bool climbs = makes_parents(paths) || (paths->is_folder && paths->part);
    for (; climbs && !g_file_test(folder, G_FILE_TEST_EXISTS); climbs = makes_parents(paths)) {
        g_autofree char *missing = g_canonicalize_filename(folder, NULL);
        g_free(folder);
        folder = g_path_get_dirname(missing);
    }
    return folder;
}

static bool check_files(const OutputPaths *paths, bool replace, GError **error)
{
    for (guint i = paths->first; i < paths->end; i++)
        if (!output_check_name(paths->files->pdata[i], replace, error))
            return false;
    return true;
}

uint64_t paths_bytes_wanted(const OutputPaths *paths)
{
    /* Sealed files have their room, though they may have left the staging folder. */
    g_auto(Journal) journal = staging_peek(paths->staging);
    if (journal.sealed)
        return 0;
    /* Calibration's files stay while the weights are written. */
    uint64_t kept = staging_bytes(paths->calibration), taken = staging_bytes(paths->staging);
    uint64_t staged = taken - MIN(taken, kept);
    return paths->bytes - MIN(paths->bytes, staged);
}

bool paths_check_room(const OutputPaths *paths, uint64_t *free_bytes, GError **error)
{
    bool is_named_well = paths->is_folder ? folder_check_name(paths->path, error)
                                          : output_check_name(paths->path, true, error) &&
                                                check_files(paths, true, error);
    if (!is_named_well)
        return false;
    g_autofree char *parent =
        paths->detour && !makes_parents(paths) ? g_strdup(paths->detour) : existing_parent(paths);
    return output_check_room(paths->path, parent, paths_bytes_wanted(paths), free_bytes, error);
}

bool paths_check_vacant(const OutputPaths *paths, GError **error)
{
    if (paths->is_folder && !paths->part)
        return folder_check_empty(paths->path, STAGING_IN_FOLDER, error);
    if (!check_files(paths, false, error))
        return false;
    g_autoptr(GPtrArray) names = paths->is_folder ? companions_folder_names(paths) : NULL;
    return !names || folder_check_no_other_weights(paths->path, names, error);
}

bool paths_check_rivals(const OutputPaths *paths, GError **error)
{
    if (paths->part) {
        g_autofree char *whole = staging_of_whole(paths);
        return staging_check_idle(whole, paths->path, error);
    }
    for (guint i = 0; i < paths->files->len; i++) {
        g_autofree char *staging = staging_of_part(paths, i);
        if (!g_str_equal(staging, paths->staging) &&
            !staging_check_idle(staging, paths->path, error))
            return false;
    }
    return true;
}

static bool make_folder(const OutputPaths *paths, const char *folder, GError **error)
{
    return g_mkdir_with_parents(folder, 0777) == 0 ||
           status_errno(error, "%s: cannot create the folder %s", paths->path, folder);
}

bool paths_prepare(const OutputPaths *paths, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(paths->staging);
    /* The detour is made too, so that the name that was given leads to the output. */
    return make_folder(paths, folder, error) &&
           (!paths->detour || make_folder(paths, paths->detour, error));
}
