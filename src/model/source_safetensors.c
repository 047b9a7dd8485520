/* Opens a safetensors model: one file or several, with or without a config.json. */
#include "format/json_members.h"
#include "format/reader_limits.h"
#include "model/companion.h"
#include "model/hub/download.h"
#include "model/hub/excerpts.h"
#include "model/shard_name.h"
#include "model/shard_set.h"
#include "model/source.h"
#include "model/stored_layers.h"

#include <stdlib.h>
#include <string.h>

static bool read_config(Model *model, const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, "config.json", NULL);
    if (!hub_download_companion(model->hub, path, error) ||
        !companion_read_json(path, &model->config, error))
        return false;
    if (!model->config)
        return true;
    model->folder = g_strdup(folder);
    model->architecture = g_strdup(member_text(model->config, "model_type"));
    return true;
}

/* The Hugging Face cache keeps a repository in models--OWNER--NAME/snapshots/COMMIT. */
static char *folder_name(const char *folder)
{
    char *resolved = realpath(folder, NULL);
    g_auto(GStrv) parts = g_strsplit(resolved ? resolved : folder, "/", -1);
    free(resolved);
    size_t count = g_strv_length(parts);
    if (count >= 3 && strcmp(parts[count - 2], "snapshots") == 0 &&
        g_str_has_prefix(parts[count - 3], "models--"))
        return g_strdup(g_strrstr(parts[count - 3], "--") + 2);
    return g_strdup(*parts[count - 1] ? parts[count - 1] : "model");
}

/* A file's own name is used only where it says more than the folder's. */
static char *model_name(const Model *model, const char *folder, const char *first_file)
{
    ShardName shard = shard_name_parse(first_file);
    g_autofree char *stem = shard_name_stem(&shard);
    g_autofree char *name =
        model->config || strcmp(stem, "model") == 0 ? folder_name(folder) : g_strdup(stem);
    return g_utf8_make_valid(name, -1);
}

static void keep_notes(Model *model, const Header *header)
{
    if (!header->notes)
        return;
    if (!model->notes)
        model->notes = json_object();
    json_object_update_missing(model->notes, header->notes);
}

/* Adds the file's tensors, but for stale copies of those that the index puts in another file. */
static bool add_shard(Model *model, const char *folder, const char *file, const ShardSet *set,
                      PartTable *table, GError **error)
{
    g_autofree char *path = g_build_filename(folder, file, NULL);
    g_autoptr(Header) header = source_read_header(model, path, CONTAINER_SAFETENSORS, error);
    if (!header)
        return false;
    keep_notes(model, header);

    size_t unlisted = 0, stale = 0;
    for (size_t i = 0; i < header->tensors->len; i++) {
        const StoredTensor *tensor = header_tensor(header, i);
        const char *home =
            set->weight_map ? g_hash_table_lookup(set->weight_map, tensor->name) : NULL;
        if (home && strcmp(home, file) != 0) {
            stale++;
            continue;
        }
        unlisted += home == NULL;
        part_table_add(table, header->input, tensor);
    }
    if (stale > 0)
        warnings_add(model->warnings,
                     "%s: leaving out %zu tensor%s that the index puts in other files", path, stale,
                     text_plural(stale));
    if (unlisted > 0 && set->weight_map)
        warnings_add(model->warnings, "%s: also reading %zu tensor%s that the index does not list",
                     path, unlisted, text_plural(unlisted));
    return header_check_limit(header->input, "tensors, with the files before it", table->parts->len,
                              LIMIT_TENSORS, error);
}

static bool check_index_is_met(const PartTable *table, const ShardSet *set, GError **error)
{
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, set->weight_map);
    for (void *tensor, *file; g_hash_table_iter_next(&entries, &tensor, &file);)
        if (!g_hash_table_contains(table->by_name, tensor))
            return status_fail(error,
                               "%s: puts tensor %s in %s, which does not hold it; download the "
                               "index and the shards again",
                               set->index_path, (char *)tensor, (char *)file);
    return true;
}

bool source_open_safetensors(Model *model, const char *folder, const char *file, GError **error)
{
    g_autoptr(ShardSet) set = shard_set_find(model->hub, folder, file, model->warnings, error);
    if (!set || !source_check_file_count(model, set->files->len, error) ||
        !read_config(model, folder, error) ||
        !hub_read_ahead(model->hub, folder, set->files, error))
        return false;
    model->name = model_name(model, folder, set->files->pdata[0]);
    g_autoptr(PartTable) table = part_table_new(model->path);
    for (size_t i = 0; i < set->files->len; i++)
        if (!add_shard(model, folder, set->files->pdata[i], set, table, error))
            return false;
    table->notes = model->notes;
    return (!set->weight_map || check_index_is_met(table, set, error)) &&
           stored_layers_add_all(model, table, error);
}
