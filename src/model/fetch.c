#include "model/fetch.h"

#include "base/input_limits.h"
#include "base/text.h"
#include "container/zero_runs.h"
#include "hub/download.h"
#include "hub/range_cache.h"
#include "model/companion.h"
#include "model/lora/lora.h"

#include <string.h>

#define ADAPTER_WEIGHTS LORA_WEIGHTS_STEM ".safetensors"
/* Adapters and importance matrices are downloaded even to plan. This limit stops a whole model that
 * was named by mistake. */
#define LARGEST_EXTRA (UINT64_C(4) << 30)

bool model_is_remote(const Model *model)
{
    for (guint i = 0; model->hub && i < model->inputs->len; i++)
        if (input_is_remote(model->inputs->pdata[i]))
            return true;
    return false;
}

/* `path` is relative to the model's folder. Indexes do not count: the one in use was fetched on
 * opening. */
static bool is_companion(const char *path)
{
    if (*path == '.' || strstr(path, "/.") || g_str_has_suffix(path, ".index.json"))
        return false;
    /* auto_map's code may import packages of any name and depth. */
    if (g_str_equal(path, "README.md") || g_str_has_suffix(path, ".py"))
        return true;
    const char *slash = strrchr(path, '/');
    if (!slash)
        return g_regex_match_simple(COMPANION_FILES, path, 0, 0);
    g_autofree char *top_folder = g_strndup(path, strcspn(path, "/"));
    return g_regex_match_simple(COMPANION_FOLDERS, top_folder, 0, 0) &&
           g_regex_match_simple(COMPANION_FILES "|\\.safetensors$|^pytorch_model\\.bin$", slash + 1,
                                0, 0);
}

/* The companions of at most `max_bytes` that the hub lists and the cache lacks. */
static GPtrArray *missing_companions(const Model *model, uint64_t max_bytes)
{
    const HubRepository *hub = model->hub;
    GPtrArray *files = g_ptr_array_new();
    g_autofree char *prefix = model->folder ? hub_prefix(hub, model->folder) : NULL;
    for (GTreeNode *node = prefix ? g_tree_node_first(hub->listing) : NULL; node;
         node = g_tree_node_next(node)) {
        HubFile *file = g_tree_node_value(node);
        if (g_str_has_prefix(file->path, prefix) && is_companion(file->path + strlen(prefix)) &&
            file->size <= max_bytes && !hub_cache_has(&hub->cache, file))
            g_ptr_array_add(files, file);
    }
    return files;
}

static GPtrArray *wanted_files(const Model *model)
{
    GPtrArray *files =
        model->hub->client ? missing_companions(model, LIMIT_COMPANION_BYTES) : g_ptr_array_new();
    for (guint i = 0; i < model->inputs->len; i++)
        if (input_is_remote(model->inputs->pdata[i]))
            g_ptr_array_add(files, (void *)hub_file_of(model->inputs->pdata[i]));
    return files;
}

uint64_t model_missing_bytes(const Model *model)
{
    g_autoptr(GPtrArray) files = model->hub ? wanted_files(model) : NULL;
    return files ? hub_missing_bytes(model->hub, files) : 0;
}

bool model_fetch(const Model *model, Progress *progress, GError **error)
{
    if (!zero_runs_check_ends(model->inputs, error))
        return false;
    const HubRepository *hub = model->hub;
    if (!hub)
        return true;
    g_autoptr(GPtrArray) files = wanted_files(model);
    if (!hub_download(hub, files, progress, error))
        return false;
    for (guint i = 0; i < model->inputs->len; i++) {
        Input *input = model->inputs->pdata[i];
        if (!input_is_remote(input))
            continue;
        g_autofree char *path =
            g_build_filename(hub->cache.snapshot, hub_file_of(input)->path, NULL);
        if (!input_make_local(input, path, error))
            return false;
    }
    hub_clear_range_cache(hub);
    hub_cache_write_ref(&hub->cache, hub->id->revision);
    return true;
}

bool model_fetch_companions(const Model *model, Progress *progress, GError **error)
{
    g_autoptr(GPtrArray) files = missing_companions(model, LIMIT_COMPANION_BYTES);
    return hub_download(model->hub, files, progress, error);
}

void model_note_hub(Model *model)
{
    const HubRepository *hub = model->hub;
    for (guint i = 0; i < model->warnings->len; i++)
        hub_rewrite_paths(hub, &warning_at(model->warnings, i)->text);
    /* Until this commit is downloaded, an older one that is stays the one to use offline. */
    g_autofree char *older = hub_cache_read_ref(&hub->cache, hub->id->revision);
    if (!older)
        hub_cache_write_ref(&hub->cache, hub->id->revision);
}

bool model_check_cached(const Model *model, bool (*is_needed)(const char *name), GError **error)
{
    const HubRepository *hub = model->hub;
    if (!hub || !model->folder)
        return true;
    g_autoptr(GPtrArray) missing = missing_companions(model, UINT64_MAX);
    g_autofree char *prefix = hub_prefix(hub, model->folder);
    for (guint i = 0; i < missing->len; i++) {
        const HubFile *file = missing->pdata[i];
        if (!is_needed(file->path + strlen(prefix)))
            continue;
        if (file->size > LIMIT_COMPANION_BYTES)
            return status_fail(error,
                               "%s/%s: is %s, past the limit of %s for a file that is copied with "
                               "the model; download the model to a folder, and convert it there",
                               hub->name, file->path, text_bytes(file->size).text,
                               text_bytes(LIMIT_COMPANION_BYTES).text);
        if (!hub->client)
            return hub_check_online(hub, file, error);
    }
    return true;
}

/* Adds the file to those to download, if the hub lists it. */
static bool want(GPtrArray *files, const HubRepository *hub, const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    if (hub_find(hub, path))
        g_ptr_array_add(files, (void *)hub_find(hub, path));
    return hub_exists(hub, path);
}

/* Finds the adapter in a folder on the hub: PEFT's folder itself, or else its only safetensors
 * file. */
static char *adapter_in(const HubRepository *hub, const char *folder, GPtrArray *files,
                        GError **error)
{
    if (want(files, hub, folder, ADAPTER_WEIGHTS))
        return g_strdup(folder);
    g_autoptr(GPtrArray) all = hub_files_in(hub, folder);
    for (guint i = 0; i < all->len; i++)
        if (g_str_has_suffix(((HubFile *)all->pdata[i])->path, ".safetensors"))
            g_ptr_array_add(files, all->pdata[i]);
    const HubFile *first = files->len ? files->pdata[0] : NULL;
    if (files->len == 1)
        return g_build_filename(hub->cache.snapshot, first->path, NULL);
    if (first)
        status_fail(error, "%s: holds %u safetensors files; name the adapter, as in %s/%s",
                    hub->name, files->len, hub->name, first->path);
    else
        status_fail(error,
                    "%s: holds no adapter in safetensors; name its folder or file, as %s/PATH",
                    hub->name, hub->name);
    return NULL;
}

/* Adds adapter_config.json, and the adapter's files that replace the model's. */
static void want_adapter_files(GPtrArray *files, const HubRepository *hub, const char *folder)
{
    if (!want(files, hub, folder, LORA_CONFIG_FILE))
        return;
    g_autofree char *prefix = hub_prefix(hub, folder);
    for (GTreeNode *node = g_tree_node_first(hub->listing); node; node = g_tree_node_next(node)) {
        HubFile *file = g_tree_node_value(node);
        if (g_str_has_prefix(file->path, prefix) &&
            companion_in_group(file->path + strlen(prefix), "replaceable"))
            g_ptr_array_add(files, file);
    }
}

static bool download_extra(const HubRepository *hub, const char *name, const GPtrArray *files,
                           GError **error)
{
    uint64_t bytes = hub_missing_bytes(hub, files);
    if (bytes > LARGEST_EXTRA)
        return status_fail(error,
                           "%s: is %s, past the limit of %s for what is downloaded to make a plan; "
                           "if it is the right file, fetch it with `hf download` first",
                           name, text_bytes(bytes).text, text_bytes(LARGEST_EXTRA).text);
    if (!hub_download(hub, files, hub_watcher(), error))
        return false;
    hub_cache_write_ref(&hub->cache, hub->id->revision);
    return true;
}

static char *fetch_extra(const char *name, bool adapter, GPtrArray *warnings, GError **error)
{
    if (!hub_is_id(name))
        return g_strdup(name);
    bool is_folder;
    g_autoptr(HubRepository) hub = hub_open(name, warnings, error);
    g_autofree char *named = hub ? hub_named_path(hub, &is_folder, error) : NULL;
    if (!named)
        return NULL;
    if (is_folder && !adapter) {
        status_fail(error, "%s: is a folder on the hub; name one file, as %s/FILE", name,
                    hub->name);
        return NULL;
    }
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    g_autofree char *folder = is_folder ? g_strdup(named) : g_path_get_dirname(named);
    g_autofree char *path = is_folder ? adapter_in(hub, folder, files, error) : g_strdup(named);
    if (!is_folder)
        want(files, hub, named, NULL);
    if (adapter)
        want_adapter_files(files, hub, folder);
    return path && download_extra(hub, name, files, error) ? g_steal_pointer(&path) : NULL;
}

char *hub_fetch_adapter(const char *name, GPtrArray *warnings, GError **error)
{
    return fetch_extra(name, true, warnings, error);
}

Imatrix *hub_open_imatrix(const char *name, GPtrArray *warnings, GError **error)
{
    g_autofree char *path = fetch_extra(name, false, warnings, error);
    return path ? imatrix_open(path, error) : NULL;
}
