/* Opens a safetensors model: one file or several, with or without a config.json. */
#include "base/input_limits.h"
#include "base/json.h"
#include "hub/download.h"
#include "hub/range_cache.h"
#include "model/companion.h"
#include "model/shard_name.h"
#include "model/source/quantized_layers.h"
#include "model/source/shard_index.h"
#include "model/source/shard_set.h"
#include "model/source/source.h"
#include "model/source/wrappers.h"

#include <stdlib.h>
#include <string.h>

/* In config.json, the file or index that transformers loads in place of the usual ones. */
#define WEIGHTS_KEY "transformers_weights"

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

static GPtrArray *read_headers(Model *model, const char *folder, const ShardSet *set,
                               GError **error)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func((GDestroyNotify)header_free);
    size_t tensor_count = 0;
    for (guint i = 0; i < set->files->len; i++) {
        g_autofree char *path = g_build_filename(folder, set->files->pdata[i], NULL);
        Header *header = source_read_header(model, path, CONTAINER_SAFETENSORS, error);
        if (!header)
            return NULL;
        g_ptr_array_add(headers, header);
        keep_notes(model, header);
        tensor_count += header->tensors->len;
        if (!header_check_limit(header->input, "tensors, with the files before it", tensor_count,
                                LIMIT_TENSORS, error))
            return NULL;
    }
    return g_steal_pointer(&headers);
}

bool source_open_safetensors(Model *model, const char *folder, const char *file, GError **error)
{
    if (!read_config(model, folder, error))
        return false;
    g_autoptr(ShardSet) set = shard_set_find(
        model->hub, folder, file, member_text(model->config, WEIGHTS_KEY), model->warnings, error);
    if (!set || !source_check_file_count(model, set->files->len, error) ||
        !hub_prefetch_headers(model->hub, folder, set->files, error))
        return false;
    /* An output has files of its own. */
    json_object_del(model->config, WEIGHTS_KEY);
    model->name = model_name(model, folder, set->files->pdata[0]);

    g_autoptr(GPtrArray) headers = read_headers(model, folder, set, error);
    if (!headers)
        return false;
    g_autoptr(PartTable) table = part_table_new(model->path);
    table->notes = model->notes;
    return shard_index_collect(set, headers, model->config, table, model->warnings, error) &&
           wrappers_remove(table, model->config, error) &&
           quantized_layers_add_all(model, table, error);
}
