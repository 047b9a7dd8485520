#include "model/source/shard_index.h"

#include "container/tensor_name.h"

#include <string.h>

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

    /* An index that has no name right is of some other form of the model, and shows nothing. */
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

bool shard_index_collect(const ShardSet *set, const GPtrArray *headers, const json_t *config,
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
