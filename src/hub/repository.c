#include "hub/repository.h"

#include "base/text.h"
#include "hub/environment.h"
#include "hub/range_cache.h"

#include <string.h>

static GTree *cached_listing(const HubCache *cache)
{
    GTree *listing = listing_load(cache->listing);
    return listing ? listing : listing_load(cache->shared_listing);
}

static bool open_online(HubRepository *hub, GPtrArray *warnings, GError **error)
{
    const char *variable = hub_offline_variable(), *revision = hub->id->revision;
    if (variable)
        return status_fail(error, "%s is set; unset it to use the hub", variable);
    hub->client = hub_client_new(hub->id->repository, warnings, error);
    if (!hub->client)
        return false;
    g_autofree char *commit = hub_is_hex(revision, HUB_COMMIT_DIGITS)
                                  ? g_strdup(revision)
                                  : listing_resolve(hub->client, revision, error);
    if (!commit)
        return false;
    hub_cache_choose(&hub->cache, commit);
    hub->listing = cached_listing(&hub->cache);
    if (!hub->listing) {
        hub->listing = listing_fetch(hub->client, commit, error);
        if (!hub->listing)
            return false;
        listing_save(hub->listing, hub->cache.listing);
    }
    return hub_cache_make_folder(hub->cache.snapshot, error);
}

static bool open_cached(HubRepository *hub)
{
    g_clear_pointer(&hub->client, hub_client_free);
    g_clear_pointer(&hub->listing, g_tree_unref);
    g_autofree char *commit = hub_cache_read_ref(&hub->cache, hub->id->revision);
    if (!commit)
        return false;
    hub_cache_choose(&hub->cache, commit);
    hub->listing = cached_listing(&hub->cache);
    if (!hub->listing)
        hub->listing = listing_new();
    return g_file_test(hub->cache.snapshot, G_FILE_TEST_IS_DIR);
}

HubRepository *hub_open(const char *name, GPtrArray *warnings, GError **error)
{
    HubId *id = hub_id_parse(name, error);
    if (!id)
        return NULL;
    g_autofree char *revision = g_uri_escape_string(id->revision, NULL, TRUE);
    g_autoptr(HubRepository) hub = g_new(HubRepository, 1);
    *hub = (HubRepository){.id = id, .ranges = range_cache_new()};
    hub->name = g_str_equal(revision, "main")
                    ? g_strconcat("hf://", id->repository, NULL)
                    : g_strconcat("hf://", id->repository, "@", revision, NULL);
    hub_cache_init(&hub->cache, id->repository);

    g_autoptr(GError) failure = NULL;
    if (open_online(hub, warnings, &failure))
        return g_steal_pointer(&hub);
    if (status_is(failure, STATUS_CANCELLED) || !open_cached(hub)) {
        const char *context = hub_offline_variable() ? "is not in the cache, and " : "";
        if (id->bare)
            context = "no such file or folder, here or in the hub's cache, and ";
        status_set(error, (StatusCode)failure->code, "%s: %s%s", name, context, failure->message);
        return NULL;
    }
    hub->offline = g_strdup(failure->message);
    if (!hub_offline_variable())
        warnings_add(warnings, "stale-hub-cache",
                     "%s: using the cache's copy, which may be out of date: %s", name,
                     hub->offline);
    return g_steal_pointer(&hub);
}

void hub_close(HubRepository *hub)
{
    if (!hub)
        return;
    range_cache_free(hub->ranges);
    hub_client_free(hub->client);
    g_clear_pointer(&hub->listing, g_tree_unref);
    hub_cache_clear(&hub->cache);
    hub_id_free(hub->id);
    g_free(hub->offline);
    g_free(hub->name);
    g_free(hub);
}

/* A path relative to the snapshot; NULL for a path elsewhere. */
static const char *within(const HubRepository *hub, const char *path)
{
    if (!hub || !g_str_has_prefix(path, hub->cache.snapshot))
        return NULL;
    path += strlen(hub->cache.snapshot);
    return path + strspn(path, "/");
}

const HubFile *hub_find(const HubRepository *hub, const char *path)
{
    const char *inside = within(hub, path);
    return inside ? g_tree_lookup(hub->listing, inside) : NULL;
}

char *hub_prefix(const HubRepository *hub, const char *folder)
{
    const char *inside = within(hub, folder);
    if (!inside)
        return NULL;
    return g_strconcat(inside, *inside ? "/" : "", NULL);
}

GPtrArray *hub_files_in(const HubRepository *hub, const char *folder)
{
    GPtrArray *files = g_ptr_array_new();
    g_autofree char *prefix = hub_prefix(hub, folder);
    if (!prefix)
        return files;
    for (GTreeNode *node = g_tree_lower_bound(hub->listing, prefix);
         node && g_str_has_prefix(g_tree_node_key(node), prefix); node = g_tree_node_next(node))
        if (!strchr((char *)g_tree_node_key(node) + strlen(prefix), '/'))
            g_ptr_array_add(files, g_tree_node_value(node));
    return files;
}

bool hub_exists(const HubRepository *hub, const char *path)
{
    return hub_find(hub, path) || g_file_test(path, G_FILE_TEST_EXISTS);
}

static bool refuse_unlisted(const HubRepository *hub, GError **error)
{
    const char *path = hub->id->path;
    if (!hub_check_online(hub, &(HubFile){.path = hub->id->path}, error))
        return false;
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    for (GTreeNode *node = g_tree_node_first(hub->listing); node; node = g_tree_node_next(node))
        g_ptr_array_add(paths, g_tree_node_key(node));
    g_ptr_array_add(paths, NULL);
    const char *nearest = text_nearest(path, (const char *const *)paths->pdata);
    if (nearest)
        return status_fail(error, "%s/%s: the hub has no such file; did you mean %s?", hub->name,
                           path, nearest);
    return status_fail(error, "%s/%s: the hub has no such file; see %s/%s", hub->name, path,
                       hub->client->endpoint, hub->id->repository);
}

char *hub_named_path(const HubRepository *hub, bool *is_folder, GError **error)
{
    g_autofree char *path = g_build_filename(hub->cache.snapshot, hub->id->path, NULL);
    g_autoptr(GPtrArray) files = hub_files_in(hub, path);
    *is_folder = files->len > 0 || g_file_test(path, G_FILE_TEST_IS_DIR);
    if (!*is_folder && !hub_exists(hub, path) && !refuse_unlisted(hub, error))
        return NULL;
    g_autofree char *folder = *is_folder ? g_strdup(path) : g_path_get_dirname(path);
    if (hub_cache_make_folder(folder, error))
        return g_steal_pointer(&path);
    g_prefix_error(error, "%s: ", hub->name);
    return NULL;
}

bool hub_check_online(const HubRepository *hub, const HubFile *file, GError **error)
{
    return hub->client || status_fail(error, "%s/%s: is not in the cache, and %s", hub->name,
                                      file->path, hub->offline);
}

bool hub_check_size(const HubRepository *hub, const HubFile *file, GError **error)
{
    /* huggingface_hub's MAX_HTTP_DOWNLOAD_SIZE. Larger files come only through Xet. */
    const uint64_t limit = UINT64_C(50000000000);
    if (file->size <= limit)
        return true;
    g_autofree char *repository = text_shell_word(hub->id->repository);
    g_autofree char *path = text_shell_word(file->path);
    return status_fail(
        error,
        "%s/%s: downloading needs %s in one file, and plain HTTP serves at most "
        "50 GB; fetch it into the cache first, with `hf download --revision %s %s %s`",
        hub->name, file->path, text_bytes(file->size).text, hub->cache.commit, repository, path);
}

void hub_rewrite_paths(const HubRepository *hub, char **message)
{
    GString *text = g_string_new(*message);
    g_string_replace(text, hub->cache.snapshot, hub->name, 0);
    g_free(*message);
    *message = g_string_free(text, FALSE);
}
