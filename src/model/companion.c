#include "model/companion.h"

#include "base/embedded.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "container/container.h"
#include "hub/download.h"

#include <errno.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

json_t *companion_group(const char *group, const char *list)
{
    g_autoptr(json_t) groups = embedded_json("model_files.json");
    g_autoptr(json_t) wanted = json_pack("[s]", group);
    json_t *found = json_array();
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        json_t *entry = json_object_get(groups, json_string_value(json_array_get(wanted, i)));
        json_array_extend(found, json_object_get(entry, list));
        json_array_extend(wanted, json_object_get(entry, "includes"));
    }
    return found;
}

bool companion_in_group(const char *name, const char *group)
{
    g_autoptr(json_t) names = companion_group(group, "names");
    g_autoptr(json_t) patterns = companion_group(group, "patterns");
    bool found = list_has_text(names, name);
    for (size_t i = 0; !found && i < json_array_size(patterns); i++) {
        g_autofree char *whole =
            g_strdup_printf("^(?:%s)$", json_string_value(json_array_get(patterns, i)));
        found = g_regex_match_simple(whole, name, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0);
    }
    return found;
}

bool companion_read(const char *path, GBytes **contents, GError **error)
{
    *contents = NULL;
    /* With lstat, a dangling link is a broken download and not an absent file. */
    struct stat status;
    if (lstat(path, &status) != 0 && errno == ENOENT)
        return true;
    g_autoptr(GBytes) whole = input_read_all(path, LIMIT_COMPANION_BYTES, error);
    if (!whole)
        return false;
    size_t size;
    const char *text = g_bytes_get_data(whole, &size);
    size_t skipped = g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    if (!identify_refuse_placeholder(path, text + skipped, size - skipped, error))
        return false;
    *contents = g_bytes_new_from_bytes(whole, skipped, size - skipped);
    return true;
}

/* No contents give no document. */
static bool parse_object(const char *path, GBytes *contents, json_t **document, GError **error)
{
    if (!contents)
        return true;
    g_autoptr(json_t) value = json_scan_file(path, contents, error);
    if (value && !json_is_object(value))
        return status_fail(error, "%s:1:1: is not a JSON object; correct it", path);
    *document = g_steal_pointer(&value);
    return *document != NULL;
}

bool companion_read_json(const HubRepository *hub, const char *folder, const char *name,
                         json_t **document, GError **error)
{
    *document = NULL;
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(GBytes) contents = NULL;
    return hub_download_companion(hub, path, error) && companion_read(path, &contents, error) &&
           parse_object(path, contents, document, error);
}

char *model_file_path(const Model *model, const char *name)
{
    const AdapterFile *file = g_hash_table_lookup(model->adapter_files, name);
    if (file)
        return g_strdup(file->path);
    if (model->config_name && g_str_equal(name, "config.json"))
        name = model->config_name;
    return g_build_filename(model->folder ? model->folder : model->path, name, NULL);
}

bool model_file_is_replaced(const Model *model, const char *name)
{
    return g_hash_table_contains(model->adapter_files, name);
}

static int compare_file_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

GPtrArray *model_adapter_file_names(const Model *model)
{
    GPtrArray *names = g_ptr_array_new();
    GHashTableIter files;
    g_hash_table_iter_init(&files, model->adapter_files);
    for (void *name, *file; g_hash_table_iter_next(&files, &name, &file);)
        if (((const AdapterFile *)file)->contents)
            g_ptr_array_add(names, name);
    g_ptr_array_sort(names, compare_file_names);
    return names;
}

void model_replace_file(Model *model, const char *name, const char *path, GBytes *contents)
{
    AdapterFile *file = g_new(AdapterFile, 1);
    *file = (AdapterFile){g_strdup(path), contents ? g_bytes_ref(contents) : NULL};
    g_hash_table_replace(model->adapter_files, g_strdup(name), file);
}

bool model_read_file(const Model *model, const char *name, GBytes **contents, GError **error)
{
    *contents = NULL;
    const AdapterFile *replaced = g_hash_table_lookup(model->adapter_files, name);
    if (model->folder && !replaced) {
        g_autofree char *path = model_file_path(model, name);
        return hub_download_companion(model->hub, path, error) &&
               companion_read(path, contents, error);
    }
    GBytes *held = replaced ? replaced->contents : NULL;
    if (!replaced && model->builtin_files)
        held = g_hash_table_lookup(model->builtin_files, name);
    if (held)
        *contents = g_bytes_ref(held);
    return true;
}

bool model_read_json(const Model *model, const char *name, json_t **document, GError **error)
{
    *document = NULL;
    g_autofree char *path = model_file_path(model, name);
    g_autoptr(GBytes) contents = NULL;
    return model_read_file(model, name, &contents, error) &&
           parse_object(path, contents, document, error);
}

/* Adds a name once, if it lies directly under `prefix`, ends in `suffix` and is not hidden. */
static void add_if_wanted(GPtrArray *names, const char *name, const char *prefix,
                          const char *suffix)
{
    const char *own = g_str_has_prefix(name, prefix) ? name + strlen(prefix) : ".";
    if (*own != '.' && !strchr(own, '/') && g_str_has_suffix(own, suffix) &&
        !g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
        g_ptr_array_add(names, g_strdup(name));
}

GPtrArray *model_list_files(const Model *model, const char *folder, const char *suffix)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *prefix = g_strconcat(folder, *folder ? "/" : "", NULL);
    g_autoptr(GPtrArray) own = g_ptr_array_new_with_free_func(g_free);
    if (model->folder) {
        g_autofree char *path = g_build_filename(model->folder, folder, NULL);
        g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
        const char *name = directory ? g_dir_read_name(directory) : NULL;
        for (; name; name = g_dir_read_name(directory))
            g_ptr_array_add(own, g_strdup(name));
        g_autoptr(GPtrArray) listed = hub_files_in(model->hub, path);
        for (guint i = 0; i < listed->len; i++)
            g_ptr_array_add(own, g_path_get_basename(((const HubFile *)listed->pdata[i])->path));
    }
    for (guint i = 0; i < own->len; i++) {
        g_autofree char *name = g_strconcat(prefix, own->pdata[i], NULL);
        if (!model_file_is_replaced(model, name))
            add_if_wanted(names, name, prefix, suffix);
    }
    g_autoptr(GPtrArray) adapters = model_adapter_file_names(model);
    for (guint i = 0; i < adapters->len; i++)
        add_if_wanted(names, adapters->pdata[i], prefix, suffix);
    g_ptr_array_sort(names, compare_file_names);
    return names;
}
