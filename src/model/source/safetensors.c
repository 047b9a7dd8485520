/* Opens a safetensors model: one file or several, with or without a config.json. */
#include "base/input_limits.h"
#include "base/json.h"
#include "container/tensor_name.h"
#include "hub/range_cache.h"
#include "model/companion.h"
#include "model/shard_name.h"
#include "model/source/mistral_native.h"
#include "model/source/shard_set.h"
#include "model/source/source.h"
#include "model/source/wrappers.h"

#include <stdlib.h>
#include <string.h>

/* In config.json, the file or index that transformers loads in place of the default ones. */
#define WEIGHTS_KEY "transformers_weights"

/* The folder's name, or the repository's for models--OWNER--NAME/snapshots/COMMIT in the hub's
 * cache. */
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

/* The folder's name, unless there is no config.json and the file has a name of its own. */
static char *model_name(const Model *model, const char *folder, const char *first_file)
{
    ShardName shard = shard_name_parse(first_file);
    g_autofree char *stem = shard_name_stem(&shard);
    g_autofree char *name =
        model->config || strcmp(stem, "model") == 0 ? folder_name(folder) : g_strdup(stem);
    return g_utf8_make_valid(name, -1);
}

static GPtrArray *read_headers(Model *model, const char *folder, const ShardSet *set,
                               GError **error)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func((GDestroyNotify)header_free);
    size_t tensor_count = 0;
    for (guint i = 0; i < set->files->len; i++) {
        g_autofree char *path = g_build_filename(folder, set->files->pdata[i], NULL);
        Header *header = source_read_header(model, path, container_named("safetensors"), error);
        if (!header)
            return NULL;
        g_ptr_array_add(headers, header);
        if (header->notes && !model->notes)
            model->notes = json_object();
        json_object_update_missing(model->notes, header->notes);
        tensor_count += header->tensors->len;
        if (!header_check_limit(header->input, "tensors, with the files before it", tensor_count,
                                LIMIT_TENSORS, error))
            return NULL;
    }
    return g_steal_pointer(&headers);
}

/* The names of the tensors that lie where the index says. The result borrows them. */
static GHashTable *tensors_in_place(const ShardSet *set, const GPtrArray *headers)
{
    GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint shard = 0; set->weight_map && shard < headers->len; shard++) {
        const Header *header = headers->pdata[shard];
        for (size_t i = 0; i < header->tensors->len; i++) {
            const char *name = header_tensor(header, i)->name;
            const char *listed_file = g_hash_table_lookup(set->weight_map, name);
            if (g_strcmp0(listed_file, set->files->pdata[shard]) == 0)
                g_hash_table_add(names, (char *)name);
        }
    }
    return names;
}

/* Every module that has a tensor, at any depth: "", "model.", "model.layers.", and so on. */
static GHashTable *modules_present(const PartTable *table)
{
    GHashTable *modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_add(modules, g_strdup(""));
    for (guint i = 0; i < table->parts->len; i++) {
        const char *name = ((const StoredPart *)table->parts->pdata[i])->tensor.name;
        for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
            g_hash_table_add(modules, g_strndup(name, (size_t)(dot + 1 - name)));
    }
    return modules;
}

/* Whether a tensor that the shards lack leaves a hole in the model. It does not if it is a buffer,
 * one of a tied pair, stored under another name in its module (as quantizers do), or gone with its
 * whole block or tower. */
static bool is_lost_weight(const char *name, GHashTable *modules, const json_t *config)
{
    if (!g_str_has_suffix(name, ".weight"))
        return false;
    bool may_be_tied = !json_is_false(json_object_get(config, "tie_word_embeddings"));
    if (may_be_tied && (strstr(name, "lm_head.") || strstr(name, "embed_tokens.")))
        return false;
    g_autofree char *module = g_strndup(name, strlen(name) - strlen("weight"));
    if (g_hash_table_contains(modules, module))
        return false;
    size_t parent_length = name_block_length(module);
    if (parent_length == 0) {
        module[strlen(module) - 1] = '\0';
        parent_length = (size_t)(name_last_word(module) - module);
    }
    module[parent_length] = '\0';
    return g_hash_table_contains(modules, module);
}

static bool check_absent(const ShardSet *set, const PartTable *table, const json_t *config,
                         GPtrArray *warnings, GError **error)
{
    g_autoptr(GPtrArray) absent = g_ptr_array_new();
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, set->weight_map);
    for (void *name; g_hash_table_iter_next(&entries, &name, NULL);)
        if (!g_hash_table_contains(table->by_name, name))
            g_ptr_array_add(absent, name);
    if (absent->len == 0)
        return true;

    /* An index with no name right describes some other form of the model, and proves nothing. */
    bool is_relevant = absent->len < g_hash_table_size(set->weight_map);
    g_autoptr(GHashTable) modules = modules_present(table);
    for (guint i = 0; is_relevant && i < absent->len; i++) {
        const char *name = absent->pdata[i];
        if (is_lost_weight(name, modules, config))
            return status_fail(error,
                               "%s: puts tensor %s in %s, and no shard holds it; delete the index "
                               "if it is out of date, or else get all the shards from one revision",
                               set->index_path, name,
                               (char *)g_hash_table_lookup(set->weight_map, name));
    }
    warnings_add(warnings, "stale-index",
                 "%s: is out of date: it lists %u tensor%s that no shard holds, as %s",
                 set->index_path, absent->len, text_plural(absent->len), (char *)absent->pdata[0]);
    return true;
}

/* Adds the tensors of `headers`, one for each file of the set, to the table. Where the index and
 * the shards disagree, the shards are right, but the index chooses between two copies of a tensor.
 * Fails if the index shows that a weight has been lost. `config` may be NULL. */
static bool collect_tensors(const ShardSet *set, const GPtrArray *headers, const json_t *config,
                            PartTable *table, GPtrArray *warnings, GError **error)
{
    g_autoptr(GHashTable) in_place = tensors_in_place(set, headers);
    for (guint shard = 0; shard < headers->len; shard++) {
        const Header *header = headers->pdata[shard];
        size_t unlisted = 0, stale = 0;
        for (size_t i = 0; i < header->tensors->len; i++) {
            const StoredTensor *tensor = header_tensor(header, i);
            if (!g_hash_table_contains(in_place, tensor->name)) {
                unlisted++;
            } else if (!g_str_equal(g_hash_table_lookup(set->weight_map, tensor->name),
                                    set->files->pdata[shard])) {
                stale++;
                continue;
            }
            part_table_add(table, header->input, tensor);
        }
        if (stale > 0)
            warnings_add(warnings, "stale-index",
                         "%s: leaving out %zu tensor%s that the index puts in other files",
                         header->input->path, stale, text_plural(stale));
        if (unlisted > 0 && set->weight_map)
            warnings_add(warnings, "stale-index",
                         "%s: also reading %zu tensor%s that the index does not list there",
                         header->input->path, unlisted, text_plural(unlisted));
    }
    return !set->weight_map || check_absent(set, table, config, warnings, error);
}

bool source_open_safetensors(Model *model, const char *folder, const char *file, GError **error)
{
    if (!companion_read_json(model->hub, folder, "config.json", &model->config, error))
        return false;
    model->folder = model->config ? g_strdup(folder) : NULL;
    model->architecture = g_strdup(member_text(model->config, "model_type"));
    g_autoptr(ShardSet) set = shard_set_find(
        model->hub, folder, file, member_text(model->config, WEIGHTS_KEY), model->warnings, error);
    if (!set || !source_check_file_count(model, set->files->len, error) ||
        !hub_prefetch_headers(model->hub, folder, set->files, error))
        return false;
    /* An output has the default file names, so its config must not inherit the key. */
    json_object_del(model->config, WEIGHTS_KEY);

    g_autoptr(GPtrArray) headers = read_headers(model, folder, set, error);
    if (!headers)
        return false;
    g_autoptr(PartTable) table = part_table_new(model->path);
    table->notes = model->notes;
    g_autoptr(json_t) params = NULL;
    if (!collect_tensors(set, headers, model->config, table, model->warnings, error) ||
        !wrappers_remove(table, model->config, error) ||
        !mistral_native_find(model, folder, table, &params, error))
        return false;
    bool opened = params ? mistral_native_open(model, folder, params, table, error)
                         : quantized_layers_add_all(model, table, error);
    model->name = model_name(model, folder, set->files->pdata[0]);
    return opened;
}
