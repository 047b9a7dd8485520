#include "model/source/shard_set.h"

#include "base/input_limits.h"
#include "base/text.h"
#include "container/container.h"
#include "hub/download.h"
#include "model/companion.h"
#include "model/lora/lora.h"
#include "model/shard_name.h"

#include <dirent.h>
#include <string.h>

#define WEIGHTS_SUFFIX ".safetensors"
#define INDEX_SUFFIX ".safetensors.index.json"
/* Of several sets, transformers loads the one with this name. */
#define DEFAULT_STEM "model"
#define DEFAULT_FILE DEFAULT_STEM WEIGHTS_SUFFIX
#define DEFAULT_INDEX DEFAULT_STEM INDEX_SUFFIX

static int compare_names(const void *a, const void *b)
{
    return text_compare_naturally(*(char *const *)a, *(char *const *)b);
}

/* The folder's files, with those that the hub lists. Hidden files are left out, since macOS puts a
 * ._NAME beside every file that it copies. */
static GPtrArray *list_folder(const HubRepository *hub, const char *folder, GError **error)
{
    DIR *stream = opendir(folder);
    if (!stream) {
        status_errno(error, "%s: cannot list the folder", folder);
        return NULL;
    }
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const struct dirent *entry = readdir(stream); entry; entry = readdir(stream)) {
        g_autofree char *path = g_build_filename(folder, entry->d_name, NULL);
        if (entry->d_name[0] != '.' && !hub_find(hub, path))
            g_ptr_array_add(names, g_strdup(entry->d_name));
    }
    closedir(stream);
    g_autoptr(GPtrArray) listed = hub_files_in(hub, folder);
    for (guint i = 0; i < listed->len; i++) {
        g_autofree char *name = g_path_get_basename(((HubFile *)listed->pdata[i])->path);
        if (name[0] != '.')
            g_ptr_array_add(names, g_steal_pointer(&name));
    }
    g_ptr_array_sort(names, compare_names);
    return names;
}

/* A new array that borrows the names with this suffix. */
static GPtrArray *with_suffix(const GPtrArray *names, const char *suffix)
{
    GPtrArray *found = g_ptr_array_new();
    for (size_t i = 0; i < names->len; i++)
        if (g_str_has_suffix(names->pdata[i], suffix))
            g_ptr_array_add(found, names->pdata[i]);
    return found;
}

static bool holds(GPtrArray *names, const char *name)
{
    return g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL);
}

/* "a, b, c and 4 more", as a new string. */
static char *few_names(const GPtrArray *names)
{
    enum { SHOWN = 3 };
    GString *out = g_string_new(NULL);
    for (size_t i = 0; i < MIN(names->len, SHOWN); i++)
        g_string_append_printf(out, "%s%s", i ? ", " : "", (char *)names->pdata[i]);
    if (names->len > SHOWN)
        g_string_append_printf(out, " and %u more", names->len - SHOWN);
    return g_string_free(out, FALSE);
}

static ShardSet *set_new(void)
{
    ShardSet *set = g_new0(ShardSet, 1);
    set->files = g_ptr_array_new_with_free_func(g_free);
    return set;
}

void shard_set_free(ShardSet *set)
{
    if (!set)
        return;
    g_ptr_array_unref(set->files);
    g_free(set->index_path);
    g_clear_pointer(&set->weight_map, g_hash_table_unref);
    g_free(set);
}

/* The name of shard 1 for that of shard 0, and any other name as it is. */
static char *with_zero_as_one(const char *file)
{
    char *name = g_strdup(file);
    char *last_digit = g_strrstr(name, "0-of-");
    if (!last_digit)
        return name;
    *last_digit = '1';
    ShardName shard = shard_name_parse(name);
    if (shard.count == 0 || shard.number != 1)
        *last_digit = '0';
    return name;
}

/* The set that a file's numbering implies. Shards count from 1, but gpt-oss's count from 0, so they
 * are one more than their names say. */
static ShardSet *set_from_name(GPtrArray *names, const char *file)
{
    ShardSet *set = set_new();
    g_autofree char *numbered = with_zero_as_one(file);
    ShardName name = shard_name_parse(numbered);
    g_autofree char *zeroth = name.count > 0 ? shard_name_sibling(&name, 0) : NULL;
    unsigned last = MAX(name.count, 1);
    if (zeroth && holds(names, zeroth))
        g_ptr_array_add(set->files, g_steal_pointer(&zeroth));
    for (unsigned number = 1; number <= last; number++)
        g_ptr_array_add(set->files, shard_name_sibling(&name, number));
    return set;
}

static bool stays_inside(const GString *file)
{
    g_autofree char *enclosed = g_strconcat("/", file->str, "/", NULL);
    return file->len > 0 && strlen(file->str) == file->len && !g_path_is_absolute(file->str) &&
           !strstr(enclosed, "/../");
}

/* Reads the index's weight_map. A syntax error is left in `scan`. */
static bool read_weight_map(ShardSet *set, JsonScan *scan, GError **error)
{
    g_autoptr(GHashTable) files = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GString) tensor = g_string_new(NULL);
    g_autoptr(GString) file = g_string_new(NULL);
    for (bool first = true; json_scan_key(scan, first, tensor) && json_scan_string(scan, file);
         first = false) {
        char *kept = g_hash_table_lookup(files, file->str);
        if (!kept) {
            if (!stays_inside(file))
                return status_fail(error,
                                   "%s: puts tensor %s in \"%s\", which is outside the folder; "
                                   "move the file there and fix the index",
                                   set->index_path, tensor->str, file->str);
            kept = g_strdup(file->str);
            g_ptr_array_add(set->files, kept);
            g_hash_table_add(files, kept);
        }
        if (!g_hash_table_insert(set->weight_map, g_strdup(tensor->str), kept))
            return status_fail(error, "%s: lists tensor %s twice; correct the index, or delete it",
                               set->index_path, tensor->str);
        if (g_hash_table_size(set->weight_map) > LIMIT_TENSORS)
            return status_fail(error,
                               "%s: lists more tensors than the limit of %d; name a model with "
                               "fewer",
                               set->index_path, LIMIT_TENSORS);
    }
    return true;
}

static bool read_index(ShardSet *set, GError **error)
{
    g_autoptr(GBytes) contents = NULL;
    if (!companion_read(set->index_path, &contents, error))
        return false;
    if (!contents)
        return status_fail(error, "%s: has just been removed; try again", set->index_path);
    JsonScan scan = json_scan_start(contents);
    json_scan_count_ahead(&scan, "tensors", LIMIT_TENSORS, 0);
    g_autoptr(GString) key = g_string_new(NULL);
    for (bool first = true; !*scan.problem && json_scan_key(&scan, first, key); first = false) {
        if (strcmp(key->str, "weight_map") != 0)
            json_scan_skip(&scan, LIMIT_SAFETENSORS_NOTE_BYTES);
        else if (!read_weight_map(set, &scan, error))
            return false;
    }
    if (!json_scan_finish_file(&scan, set->index_path, error))
        return false;
    if (set->files->len == 0)
        return status_fail(error,
                           "%s: has no weight_map, or no tensors in it; delete it, and the shards "
                           "are found by their names",
                           set->index_path);
    g_ptr_array_sort(set->files, compare_names);
    return true;
}

static ShardSet *set_from_index(const HubRepository *hub, const char *folder,
                                const char *index_name, GError **error)
{
    g_autoptr(ShardSet) set = set_new();
    set->index_path = g_build_filename(folder, index_name, NULL);
    set->weight_map = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return hub_download_companion(hub, set->index_path, error) && read_index(set, error)
               ? g_steal_pointer(&set)
               : NULL;
}

static bool has_any_file(const HubRepository *hub, const char *folder, const ShardSet *set)
{
    for (size_t i = 0; i < set->files->len; i++) {
        g_autofree char *path = g_build_filename(folder, set->files->pdata[i], NULL);
        if (hub_exists(hub, path))
            return true;
    }
    return false;
}

/* The set of the index that lists a file, or else the set that its name implies. */
static ShardSet *set_of_file(const HubRepository *hub, const char *folder, GPtrArray *names,
                             const char *file, GError **error)
{
    g_autoptr(GPtrArray) indexes = with_suffix(names, INDEX_SUFFIX);
    for (size_t i = 0; i < indexes->len; i++) {
        g_autoptr(ShardSet) set = set_from_index(hub, folder, indexes->pdata[i], error);
        if (!set || holds(set->files, file))
            return g_steal_pointer(&set);
    }
    return set_from_name(names, file);
}

/* model.safetensors is a whole model, unless the index lists it with other files. An index that
 * does not mention it is the one that transformers leaves behind when it saves a single file. */
static ShardSet *set_of_default_file(const HubRepository *hub, const char *folder, GPtrArray *names,
                                     GError **error)
{
    g_autofree char *path = g_build_filename(folder, DEFAULT_INDEX, NULL);
    /* transformers does not download that index, so offline its cache may lack it. */
    if (hub && hub->client && !hub_download_companion(hub, path, error))
        return NULL;
    g_autoptr(GBytes) text = input_read_all(path, LIMIT_COMPANION_BYTES, NULL);
    if (text && strstr(g_bytes_get_data(text, NULL), "\"" DEFAULT_FILE "\"")) {
        g_clear_pointer(&text, g_bytes_unref);
        g_autoptr(ShardSet) set = set_from_index(hub, folder, DEFAULT_INDEX, error);
        if (!set || (set->files->len > 1 && holds(set->files, DEFAULT_FILE)))
            return g_steal_pointer(&set);
    }
    return set_from_name(names, DEFAULT_FILE);
}

/* One name for each set among the files: that of its first part, whether or not it is there. */
static GPtrArray *first_parts(const GPtrArray *names, const char *suffix)
{
    g_autoptr(GPtrArray) files = with_suffix(names, suffix);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *firsts = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < files->len; i++) {
        g_autofree char *numbered = with_zero_as_one(files->pdata[i]);
        ShardName name = shard_name_parse(numbered);
        g_autofree char *first = shard_name_sibling(&name, 1);
        if (!g_hash_table_contains(seen, first)) {
            g_hash_table_add(seen, first);
            g_ptr_array_add(firsts, g_steal_pointer(&first));
        }
    }
    return firsts;
}

static bool refuse_folder(const char *folder, const GPtrArray *names, GError **error)
{
    g_autoptr(GPtrArray) ggufs = first_parts(names, ".gguf");
    if (ggufs->len > 0) {
        g_autofree char *list = few_names(ggufs);
        g_autofree char *example = g_build_filename(folder, ggufs->pdata[0], NULL);
        return status_fail(error, "%s: holds GGUF (%s) and no safetensors; name the file, as in %s",
                           folder, list, example);
    }
    static const char *const pickle_suffixes[] = {".pt", ".pth", ".ckpt", ".bin"};
    for (size_t i = 0; i < G_N_ELEMENTS(pickle_suffixes); i++) {
        g_autoptr(GPtrArray) pickles = with_suffix(names, pickle_suffixes[i]);
        if (pickles->len > 0) {
            g_autofree char *path = g_build_filename(folder, pickles->pdata[0], NULL);
            return identify_refuse_pickle(path, error);
        }
    }
    return status_fail(error,
                       "%s: holds no tensors: there is no .safetensors or .gguf file in it; name "
                       "the folder or file that has the weights",
                       folder);
}

/* The first file of the only set, or else of the only set with the default name; or NULL. */
static const char *obvious_set(const GPtrArray *firsts)
{
    const char *found = NULL;
    for (size_t i = 0; i < firsts->len; i++) {
        ShardName name = shard_name_parse(firsts->pdata[i]);
        g_autofree char *stem = shard_name_stem(&name);
        if (firsts->len > 1 && strcmp(stem, DEFAULT_STEM) != 0)
            continue;
        if (found)
            return NULL;
        found = name.path;
    }
    return found;
}

/* An index of which no shard is left gives way to shards of the default name, as after resharding.
 */
static ShardSet *set_of_default_index(const HubRepository *hub, const char *folder,
                                      GPtrArray *names, const GPtrArray *firsts, GError **error)
{
    g_autoptr(ShardSet) set = set_from_index(hub, folder, DEFAULT_INDEX, error);
    const char *first = obvious_set(firsts);
    if (set && first && g_str_has_prefix(first, DEFAULT_STEM) && !has_any_file(hub, folder, set))
        return set_from_name(names, first);
    return g_steal_pointer(&set);
}

static ShardSet *set_of_folder(const HubRepository *hub, const char *folder, GPtrArray *names,
                               const char *configured, GError **error)
{
    if (configured && holds(names, configured))
        return g_str_has_suffix(configured, INDEX_SUFFIX)
                   ? set_from_index(hub, folder, configured, error)
                   : set_from_name(names, configured);
    if (holds(names, DEFAULT_FILE))
        return set_of_default_file(hub, folder, names, error);
    g_autoptr(GPtrArray) firsts = first_parts(names, WEIGHTS_SUFFIX);
    if (holds(names, DEFAULT_INDEX))
        return set_of_default_index(hub, folder, names, firsts, error);
    const char *first = obvious_set(firsts);
    if (first)
        return set_of_file(hub, folder, names, first, error);
    g_autoptr(GPtrArray) indexes = with_suffix(names, INDEX_SUFFIX);
    if (indexes->len == 1)
        return set_from_index(hub, folder, indexes->pdata[0], error);

    g_autofree char *list = few_names(firsts);
    if (firsts->len == 0)
        refuse_folder(folder, names, error);
    else
        status_fail(error,
                    "%s: holds %u sets of weights (%s) and no one index says which is the model; "
                    "name a file of the set that you want",
                    folder, firsts->len, list);
    return NULL;
}

static bool check_complete(const HubRepository *hub, const char *folder, const ShardSet *set,
                           GError **error)
{
    for (size_t i = 0; i < set->files->len; i++) {
        g_autofree char *path = g_build_filename(folder, set->files->pdata[i], NULL);
        if (hub_exists(hub, path))
            continue;
        if (set->index_path)
            return status_fail(error,
                               "%s: is missing, and %s lists it; download it into the same folder",
                               path, set->index_path);
        return status_fail(
            error, "%s: is missing, and the model needs it; download it into the same folder",
            path);
    }
    return true;
}

static void warn_of_other_sets(const char *folder, const GPtrArray *names, const ShardSet *set,
                               GPtrArray *warnings)
{
    g_autoptr(GPtrArray) others = with_suffix(names, WEIGHTS_SUFFIX);
    for (guint i = others->len; i-- > 0;)
        if (holds(set->files, others->pdata[i]))
            g_ptr_array_remove_index(others, i);
    if (others->len == 0)
        return;
    g_autofree char *left_out = few_names(others);
    g_autofree char *read = few_names(set->files);
    warnings_add(warnings, "other-weights-ignored",
                 "%s: reading %s, and not %s; to read another set, name a file of it", folder, read,
                 left_out);
}

/* Removes from `names` an adapter that lies beside a model's weights. True if the folder has a PEFT
 * adapter and no other weights. */
static bool leave_out_adapter(GPtrArray *names)
{
    bool has_model = false;
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        has_model |= !g_str_has_prefix(name, LORA_WEIGHTS_STEM) &&
                     (strstr(name, WEIGHTS_SUFFIX) || g_str_has_prefix(name, "pytorch_model"));
    }
    for (guint i = names->len; has_model && i-- > 0;)
        if (g_str_has_prefix(names->pdata[i], LORA_WEIGHTS_STEM))
            g_ptr_array_remove_index(names, i);
    return !has_model && holds(names, LORA_CONFIG_FILE);
}

ShardSet *shard_set_find(const HubRepository *hub, const char *folder, const char *file,
                         const char *configured, GPtrArray *warnings, GError **error)
{
    g_autoptr(GPtrArray) names = list_folder(hub, folder, error);
    if (!names)
        return NULL;
    if (leave_out_adapter(names) && !file) {
        lora_refuse_as_model(hub, folder, folder, error);
        return NULL;
    }
    g_autoptr(ShardSet) set = NULL;
    if (!file)
        set = set_of_folder(hub, folder, names, configured, error);
    else if (g_str_equal(file, DEFAULT_FILE))
        set = set_of_default_file(hub, folder, names, error);
    else
        set = set_of_file(hub, folder, names, file, error);
    if (!set || !check_complete(hub, folder, set, error))
        return NULL;
    if (!file)
        warn_of_other_sets(folder, names, set, warnings);
    else if (set->files->len > 1)
        warnings_add(warnings, "whole-set-opened",
                     "%s: is one of %u shards in %s, which are opened together", file,
                     set->files->len, folder);
    return g_steal_pointer(&set);
}
