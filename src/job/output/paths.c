#include "job/output/paths.h"

#include "base/path.h"
#include "job/job.h"
#include "job/output/atomic_file.h"
#include "job/output/companions.h"
#include "job/output/folder.h"
#include "job/output/resume.h"
#include "job/output/staging.h"
#include "model/shard_name.h"
#include "plan/resolved_target.h"

#include <limits.h>
#include <string.h>

#define STAGE_SUFFIX ".partial"
#define STAGE_IN_FOLDER "quantplan" STAGE_SUFFIX

static ShortText shard_numbers(guint number, guint count)
{
    return text_short("-%05u-of-%05u", number, count);
}

/* A new string. */
static char *without_shard_numbers(const char *path)
{
    ShardName shard = shard_name_parse(path);
    if (shard.count == 0)
        return g_strdup(path);
    const char *after = shard.rest + strlen("-of-");
    after += strspn(after, G_CSET_DIGITS);
    if (*after && g_ascii_strcasecmp(after, ".gguf") != 0)
        return g_strdup(path);
    return g_strdup_printf("%.*s.gguf", (int)shard.stem_length, path);
}

char *site_gguf_shard(const char *path, guint number, guint count)
{
    g_autofree char *whole = without_shard_numbers(path);
    size_t stem = strlen(whole) - (aim_is_named(whole, ".gguf") ? strlen(".gguf") : 0);
    return g_strdup_printf("%.*s%s.gguf", (int)stem, whole, shard_numbers(number, count).text);
}

static char *shard_path(const Site *site, guint shard)
{
    bool is_numbered = layout_numbers_shards(site->layout);
    guint count = site->layout->shards->len;
    if (!site->is_folder)
        return is_numbered ? site_gguf_shard(site->path, shard + 1, count) : g_strdup(site->path);
    ShortText numbers = is_numbered ? shard_numbers(shard + 1, count) : (ShortText){""};
    return g_build_filename(site->path, text_short("model%s.safetensors", numbers.text).text, NULL);
}

/* Only a link that is itself replaced leads the work to another disk. */
static char *stage_beside(const char *path, bool follows_link)
{
    g_autofree char *target = follows_link ? output_target(path) : g_strdup(path);
    while (g_str_has_suffix(target, "/") && target[1])
        *strrchr(target, '/') = '\0';
    g_autofree char *name = g_path_get_basename(target);
    if (strlen(name) + strlen(STAGE_SUFFIX) <= NAME_MAX)
        return g_strconcat(target, STAGE_SUFFIX, NULL);
    g_autofree char *folder = g_path_get_dirname(target);
    g_autofree char *shorter = g_compute_checksum_for_string(G_CHECKSUM_MD5, name, -1);
    return g_strconcat(folder, "/", shorter, STAGE_SUFFIX, NULL);
}

/* A folder that exists may be a disk of its own, so the stage goes inside. One that lies beside it
 * is from a run that made the folder, or that began before someone did. */
static char *stage_of_whole(const Site *site)
{
    bool is_split_file = !site->is_folder && layout_numbers_shards(site->layout);
    g_autofree char *whole =
        is_split_file ? without_shard_numbers(site->path) : g_strdup(site->path);
    char *beside = stage_beside(whole, !is_split_file);
    if (!site->is_folder || !g_file_test(site->path, G_FILE_TEST_IS_DIR) ||
        g_file_test(beside, G_FILE_TEST_IS_DIR))
        return beside;
    g_free(beside);
    return g_build_filename(site->path, STAGE_IN_FOLDER, NULL);
}

static char *stage_of_part(const Site *site, guint shard)
{
    return stage_beside(site->files->pdata[shard], !site->is_folder);
}

/* With its dot, a folder that is yet to be made would hold its own stage. */
static char *without_final_dots(const char *path)
{
    char *plain = g_strdup(path);
    while (g_str_has_suffix(plain, "/.") || g_str_has_suffix(plain, "/./"))
        *strrchr(plain, '.') = '\0';
    return plain;
}

Site *site_new(const Layout *layout, const char *path, unsigned part)
{
    guint count = layout->shards->len;
    g_assert(part <= count);
    Site *site = g_new(Site, 1);
    g_autofree char *direct = path_skip_detours(path);
    *site = (Site){layout,
                   without_final_dots(direct),
                   job_writes_folder(layout, path),
                   part,
                   .first = part ? part - 1 : 0,
                   .end = part ? part : count,
                   .files = g_ptr_array_new_with_free_func(g_free)};
    for (guint i = 0; i < count; i++)
        g_ptr_array_add(site->files, shard_path(site, i));
    for (guint i = site->first; i < site->end; i++)
        site->bytes += g_array_index(layout->shards, Shard, i).bytes;
    site->detour = g_str_equal(direct, path) ? NULL : g_path_get_dirname(path);
    site->stage = part ? stage_of_part(site, site->first) : stage_of_whole(site);
    return site;
}

void site_free(Site *site)
{
    if (!site)
        return;
    g_free(site->detour);
    g_free(site->path);
    g_ptr_array_unref(site->files);
    g_free(site->stage);
    g_free(site);
}

static bool makes_parents(const Site *site)
{
    return plan_says(site->layout->plan, OPTION_PARENTS, "true");
}

/* The folder that the stage is made in, or else the one that those leading to it are made in. */
static char *ground_of(const Site *site)
{
    char *folder = g_path_get_dirname(site->stage);
    bool climbs = makes_parents(site) || (site->is_folder && site->part);
    for (; climbs && !g_file_test(folder, G_FILE_TEST_EXISTS); climbs = makes_parents(site)) {
        g_autofree char *missing = g_canonicalize_filename(folder, NULL);
        g_free(folder);
        folder = g_path_get_dirname(missing);
    }
    return folder;
}

static bool check_files(const Site *site, bool replace, GError **error)
{
    for (guint i = site->first; i < site->end; i++)
        if (!output_check_name(site->files->pdata[i], replace, error))
            return false;
    return true;
}

uint64_t site_bytes_wanted(const Site *site)
{
    /* Sealed files have their room, though they may have left the stage. */
    g_auto(Journal) journal = stage_peek(site->stage);
    if (journal.sealed)
        return 0;
    /* Calibration's files stay while the weights are written. */
    g_autofree char *calibration = resume_calibration_folder(site);
    uint64_t kept = stage_bytes(calibration), taken = stage_bytes(site->stage);
    uint64_t staged = taken - MIN(taken, kept);
    return site->bytes - MIN(site->bytes, staged);
}

bool site_check_room(const Site *site, uint64_t *free_bytes, GError **error)
{
    if (site->is_folder
            ? !folder_check_name(site->path, error)
            : !output_check_name(site->path, true, error) || !check_files(site, true, error))
        return false;
    g_autofree char *ground =
        site->detour && !makes_parents(site) ? g_strdup(site->detour) : ground_of(site);
    return output_check_room(site->path, ground, site_bytes_wanted(site), free_bytes, error);
}

bool site_check_vacant(const Site *site, GError **error)
{
    if (site->is_folder && !site->part)
        return folder_check_empty(site->path, STAGE_IN_FOLDER, error);
    if (!check_files(site, false, error))
        return false;
    g_autoptr(GPtrArray) names = site->is_folder ? companions_folder_names(site) : NULL;
    return !names || folder_check_no_other_weights(site->path, names, error);
}

bool site_check_rivals(const Site *site, GError **error)
{
    if (site->part) {
        g_autofree char *whole = stage_of_whole(site);
        return stage_check_idle(whole, site->path, error);
    }
    for (guint i = 0; i < site->files->len; i++) {
        g_autofree char *stage = stage_of_part(site, i);
        if (!g_str_equal(stage, site->stage) && !stage_check_idle(stage, site->path, error))
            return false;
    }
    return true;
}

static bool make_folder(const Site *site, const char *folder, GError **error)
{
    return g_mkdir_with_parents(folder, 0777) == 0 ||
           status_errno(error, "%s: cannot create the folder %s", site->path, folder);
}

bool site_prepare(const Site *site, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(site->stage);
    /* The detour is made too, so that the name that was given leads to the output. */
    return make_folder(site, folder, error) &&
           (!site->detour || make_folder(site, site->detour, error));
}
