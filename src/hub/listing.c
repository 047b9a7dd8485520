#include "hub/listing.h"

#include "base/input.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "base/text.h"
#include "hub/cache.h"
#include "hub/hub_id.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PAGES = 1000, SHA256_DIGITS = 64, SAVED_VERSION = 1 };
#define LARGEST_FILE (INT64_C(1) << 40)

static void file_free(void *pointer)
{
    HubFile *file = pointer;
    g_free(file->path);
    g_free(file->blob_id);
    g_free(file->sha256);
    g_free(file);
}

static int compare_paths(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return strcmp(a, b);
}

GTree *listing_new(void)
{
    return g_tree_new_full(compare_paths, NULL, NULL, file_free);
}

GChecksum *hub_file_start_checksum(const HubFile *file)
{
    if (file->sha256)
        return g_checksum_new(G_CHECKSUM_SHA256);
    GChecksum *checksum = g_checksum_new(G_CHECKSUM_SHA1);
    ShortText prefix = text_short("blob %" PRIu64, file->size);
    g_checksum_update(checksum, (const guchar *)prefix.text, (gssize)strlen(prefix.text) + 1);
    return checksum;
}

char *hub_file_url(const HubClient *client, const char *commit, const HubFile *file)
{
    g_autofree char *path = g_uri_escape_string(file->path, "/", FALSE);
    return g_strdup_printf("%s/%s/resolve/%s/%s", client->endpoint, client->repository, commit,
                           path);
}

static bool refuse_answer(const HubClient *client, GError **error)
{
    status_set(error, STATUS_NETWORK,
               "%s does not answer as the hub does; check HF_ENDPOINT and any proxy",
               client->endpoint);
    return false;
}

static json_t *fetch_json(const HubClient *client, const char *url, char **next, GError **error)
{
    g_autoptr(GString) text = hub_client_page(client, url, next, error);
    json_t *document = text ? json_load_limited(text->str, text->len, 0, NULL) : NULL;
    if (text && !document)
        refuse_answer(client, error);
    return document;
}

char *listing_resolve(const HubClient *client, const char *revision, GError **error)
{
    g_autofree char *escaped = g_uri_escape_string(revision, NULL, FALSE), *next = NULL;
    g_autofree char *url = g_strdup_printf("%s/api/models/%s/revision/%s", client->endpoint,
                                           client->repository, escaped);
    g_autoptr(json_t) facts = fetch_json(client, url, &next, error);
    if (hub_is_hex(member_text(facts, "sha"), HUB_COMMIT_DIGITS))
        return g_strdup(member_text(facts, "sha"));
    if (facts)
        refuse_answer(client, error);
    return NULL;
}

/* Adds a copy of `draft`. Its path and checksum become file names in the cache, so both are
 * validated. */
static bool add_file(GTree *listing, const HubFile *draft, const json_t *size, GError **error)
{
    const char *flaw = NULL;
    json_int_t bytes = json_is_integer(size) ? json_integer_value(size) : -1;
    if (!draft->path || !hub_path_is_safe(draft->path))
        flaw = "a path that is not inside the repository";
    else if (bytes < 0 || bytes > LARGEST_FILE)
        flaw = "no size, or one past the limit of 1 TiB";
    else if (!hub_is_hex(draft->blob_id, HUB_COMMIT_DIGITS) ||
             (draft->sha256 && !hub_is_hex(draft->sha256, SHA256_DIGITS)))
        flaw = "no valid checksum";
    if (flaw)
        return status_fail(error, "the hub lists \"%.200s\" with %s; check HF_ENDPOINT",
                           draft->path ? draft->path : "", flaw);
    HubFile *file = g_new(HubFile, 1);
    *file = (HubFile){g_strdup(draft->path), (uint64_t)bytes, g_strdup(draft->blob_id),
                      g_strdup(draft->sha256)};
    g_tree_replace(listing, file->path, file);
    return true;
}

static bool add_entry(GTree *listing, const json_t *entry, const HubClient *client,
                      const char *commit, GError **error)
{
    if (g_strcmp0(member_text(entry, "type"), "file") != 0)
        return true;
    HubFile draft = {.path = (char *)member_text(entry, "path"),
                     .blob_id = (char *)member_text(entry, "oid"),
                     .sha256 = (char *)member_text(json_object_get(entry, "lfs"), "oid")};
    /* A gated model's listing may show asterisks for checksums. A HEAD request for the file gives
     * the checksum, or the reason for refusing access. */
    g_autofree char *asked = NULL;
    if (draft.path && hub_path_is_safe(draft.path) && draft.sha256 && *draft.sha256 == '*') {
        g_autofree char *url = hub_file_url(client, commit, &draft);
        asked = hub_client_etag(client, url, error);
        if (!asked)
            return false;
        draft.sha256 = asked;
    }
    return add_file(listing, &draft, json_object_get(entry, "size"), error);
}

GTree *listing_fetch(const HubClient *client, const char *commit, GError **error)
{
    g_autoptr(GTree) listing = listing_new();
    g_autofree char *next = g_strdup_printf("%s/api/models/%s/tree/%s?recursive=true",
                                            client->endpoint, client->repository, commit);
    for (int pages = 1; next; pages++) {
        g_autofree char *url = g_steal_pointer(&next);
        g_autoptr(json_t) page = fetch_json(client, url, &next, error);
        if (!page || !(json_is_array(page) || refuse_answer(client, error)))
            return NULL;
        for (size_t i = 0; i < json_array_size(page); i++)
            if (!add_entry(listing, json_array_get(page, i), client, commit, error))
                return NULL;
        if (g_tree_nnodes(listing) > LIMIT_HUB_FILES || pages > MAX_PAGES) {
            status_fail(error,
                        "its listing runs past the limit of %d files or %d pages; fetch what you "
                        "need with `hf download`",
                        LIMIT_HUB_FILES, MAX_PAGES);
            return NULL;
        }
    }
    return g_steal_pointer(&listing);
}

GTree *listing_load(const char *path)
{
    g_autoptr(GBytes) text = input_read_all(path, LIMIT_COMPANION_BYTES, NULL);
    if (!text)
        return NULL;
    g_autoptr(json_t) saved = json_scan_file(path, text, NULL);
    json_t *files = json_object_get(saved, "files"), *entry;
    if (json_integer_value(json_object_get(saved, "format_version")) != SAVED_VERSION ||
        !json_is_object(files))
        return NULL;
    g_autoptr(GTree) listing = listing_new();
    const char *name;
    json_object_foreach (files, name, entry) {
        HubFile draft = {.path = (char *)name,
                         .blob_id = (char *)member_text(entry, "blob_id"),
                         .sha256 = (char *)member_text(entry, "lfs_sha256")};
        if (!add_file(listing, &draft, json_object_get(entry, "size"), NULL))
            return NULL;
    }
    return g_steal_pointer(&listing);
}

void listing_save(GTree *listing, const char *path)
{
    json_t *files = json_object();
    for (GTreeNode *node = g_tree_node_first(listing); node; node = g_tree_node_next(node)) {
        const HubFile *file = g_tree_node_value(node);
        json_object_set_new(files, file->path,
                            json_pack("{sI ss ss*}", "size", (json_int_t)file->size, "blob_id",
                                      file->blob_id, "lfs_sha256", file->sha256));
    }
    g_autoptr(json_t) saved = json_pack("{si so}", "format_version", SAVED_VERSION, "files", files);
    char *text = json_dumps(saved, JSON_INDENT(1));
    hub_cache_store(path, text);
    free(text);
}
