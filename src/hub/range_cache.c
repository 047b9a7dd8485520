#include "hub/range_cache.h"

#include "hub/watch.h"

#include <string.h>

enum {
    KEPT_BYTES = 128 << 20,
    LONGEST_BYTES = 4 << 20, /* of one request */
    FIRST_BYTES = 64 << 10,  /* of a file: enough for most headers */
    HEADER_THREADS = 8,
    POLL_MICROSECONDS = 20000
};

/* The ranges of a file never overlap, so no byte is fetched twice while it is cached. */
typedef struct {
    const HubFile *file;
    uint64_t offset;
    size_t size;
    char *bytes; /* NULL while some thread fetches them */
} CachedRange;

struct RangeCache {
    GMutex lock;
    GCond arrived;
    GTree *all;              /* of CachedRange, by file and offset */
    GQueue by_age;           /* the ranges that have arrived, oldest first */
    uint64_t bytes;          /* their total size */
    GHashTable *signed_urls; /* from HubFile to its signed address */

    GRWLock override_lock;
    HubReadOverride *override; /* or NULL */
    void *override_context;
};

typedef struct {
    InputRemote remote;
    const HubRepository *hub;
    const HubFile *file;
} RemoteFile;

static int compare_places(const void *one, const void *other, void *unused G_GNUC_UNUSED)
{
    const CachedRange *a = one, *b = other;
    if (a->file != b->file)
        return strcmp(a->file->path, b->file->path);
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void cached_range_free(void *cached)
{
    g_free(((CachedRange *)cached)->bytes);
    g_free(cached);
}

RangeCache *range_cache_new(void)
{
    RangeCache *ranges = g_new0(RangeCache, 1);
    g_mutex_init(&ranges->lock);
    g_cond_init(&ranges->arrived);
    g_rw_lock_init(&ranges->override_lock);
    ranges->all = g_tree_new_full(compare_places, NULL, cached_range_free, NULL);
    ranges->signed_urls = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return ranges;
}

void range_cache_free(RangeCache *ranges)
{
    g_tree_unref(ranges->all);
    g_queue_clear(&ranges->by_age);
    g_hash_table_unref(ranges->signed_urls);
    g_rw_lock_clear(&ranges->override_lock);
    g_cond_clear(&ranges->arrived);
    g_mutex_clear(&ranges->lock);
    g_free(ranges);
}

static void evict_down_to(RangeCache *ranges, uint64_t bytes)
{
    while (ranges->bytes > bytes) {
        CachedRange *oldest = g_queue_pop_head(&ranges->by_age);
        ranges->bytes -= oldest->size;
        g_tree_remove(ranges->all, oldest);
    }
}

void hub_clear_range_cache(const HubRepository *hub)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&hub->ranges->lock);
    evict_down_to(hub->ranges, 0);
}

/* The cached range that holds `offset`, or NULL. `gap_end` is where the next range starts. */
static CachedRange *look_up(const RangeCache *ranges, const HubFile *file, uint64_t offset,
                            uint64_t *gap_end)
{
    GTreeNode *next =
        g_tree_upper_bound(ranges->all, &(CachedRange){.file = file, .offset = offset});
    GTreeNode *node = next ? g_tree_node_previous(next) : g_tree_node_last(ranges->all);
    CachedRange *before = node ? g_tree_node_key(node) : NULL;
    const CachedRange *after = next ? g_tree_node_key(next) : NULL;
    *gap_end = after && after->file == file ? after->offset : file->size;
    return before && before->file == file && offset < before->offset + before->size ? before : NULL;
}

static bool append(void *cursor, const char *bytes, size_t size, GError **error G_GNUC_UNUSED)
{
    memcpy(*(char **)cursor, bytes, size);
    *(char **)cursor += size;
    return true;
}

/* Fetches a range into the cache. The caller holds the lock, which is released during the
 * request. */
static bool fetch(const RemoteFile *remote, uint64_t offset, size_t size, GError **error)
{
    const HubRepository *hub = remote->hub;
    RangeCache *ranges = hub->ranges;
    CachedRange *cached = g_new(CachedRange, 1);
    *cached = (CachedRange){remote->file, offset, size, NULL};
    g_tree_insert(ranges->all, cached, NULL);
    g_autofree char *url = hub_file_url(hub->client, hub->cache.commit, remote->file);
    g_autofree char *bytes = g_malloc(size);
    char *cursor = bytes;
    HubRange range = {.url = url,
                      .signed_url =
                          g_strdup(g_hash_table_lookup(ranges->signed_urls, remote->file)),
                      .file_size = remote->file->size,
                      .offset = offset,
                      .end = offset + size,
                      .take = append,
                      .context = &cursor};

    g_mutex_unlock(&ranges->lock);
    bool arrived = hub_client_range(hub->client, &range, error);
    g_mutex_lock(&ranges->lock);

    g_hash_table_insert(ranges->signed_urls, (void *)remote->file, range.signed_url);
    g_cond_broadcast(&ranges->arrived);
    if (!arrived) {
        g_tree_remove(ranges->all, cached);
        g_prefix_error(error, "%s/%s: ", hub->name, remote->file->path);
        /* If the file is too large for plain HTTP, say so in place of the hub's refusal. */
        if (error && status_is(*error, STATUS_FAILED) && !hub_check_size(hub, remote->file, NULL)) {
            g_clear_error(error);
            hub_check_size(hub, remote->file, error);
        }
        /* Any failure here is the network's, and must not be taken for corrupt weights. */
        if (error && !status_is(*error, STATUS_CANCELLED))
            (*error)->code = STATUS_NETWORK;
        return false;
    }
    evict_down_to(ranges, KEPT_BYTES - size);
    cached->bytes = g_steal_pointer(&bytes);
    ranges->bytes += size;
    g_queue_push_tail(&ranges->by_age, cached);
    return true;
}

/* A header is parsed from the file's start in small reads. While the cached bytes run unbroken from
 * there to `offset`, each request grows with what has been read. */
static size_t request_size(const RemoteFile *remote, uint64_t offset, size_t wanted)
{
    uint64_t unbroken = 0, gap_end;
    while (unbroken < offset) {
        const CachedRange *cached = look_up(remote->hub->ranges, remote->file, unbroken, &gap_end);
        if (!cached)
            break;
        unbroken = cached->offset + cached->size;
    }
    return unbroken == offset ? MAX(wanted, MAX(FIRST_BYTES, offset / 2)) : wanted;
}

static bool read_cached(const RemoteFile *remote, uint64_t offset, void *buffer, size_t size,
                        ReadBudget *budget, GError **error)
{
    RangeCache *ranges = remote->hub->ranges;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&ranges->lock);
    for (uint64_t at = offset, end = offset + size, gap_end; at < end;) {
        const CachedRange *known = look_up(ranges, remote->file, at, &gap_end);
        if (hub_watcher()->cancelled)
            return status_cancel(error);
        if (!known) {
            size_t wanted = budget ? end - at : request_size(remote, at, end - at);
            size_t length = MIN(MIN(wanted, LONGEST_BYTES), gap_end - at);
            if (!read_budget_spend(budget, length, error) || !fetch(remote, at, length, error))
                return false;
        } else if (!known->bytes) {
            g_cond_wait_until(&ranges->arrived, &ranges->lock,
                              g_get_monotonic_time() + POLL_MICROSECONDS);
        } else {
            size_t length = MIN(end, known->offset + known->size) - at;
            memcpy((char *)buffer + (at - offset), known->bytes + (at - known->offset), length);
            at += length;
        }
    }
    return true;
}

static bool read_remote(const InputRemote *base, uint64_t offset, void *buffer, size_t size,
                        ReadBudget *budget, GError **error)
{
    const RemoteFile *remote = (const RemoteFile *)base;
    RangeCache *ranges = remote->hub->ranges;
    if (!budget) {
        G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) locked =
            g_rw_lock_reader_locker_new(&ranges->override_lock);
        if (ranges->override)
            return ranges->override(ranges->override_context, remote->file, offset, buffer, size,
                                    error);
    }
    return read_cached(remote, offset, buffer, size, budget, error);
}

void hub_override_reads(const HubRepository *hub, HubReadOverride *read, void *context)
{
    RangeCache *ranges = hub->ranges;
    g_rw_lock_writer_lock(&ranges->override_lock);
    ranges->override = read;
    ranges->override_context = context;
    g_rw_lock_writer_unlock(&ranges->override_lock);
}

Input *hub_open_input(const HubRepository *hub, const char *path, GError **error)
{
    const HubFile *file = hub_find(hub, path);
    Input *input = NULL;
    if (!file || hub_cache_has(&hub->cache, file)) {
        input = input_open(path, error);
    } else if (hub_check_online(hub, file, error)) {
        g_autofree char *name = g_strconcat(hub->name, "/", file->path, NULL);
        RemoteFile *remote = g_new(RemoteFile, 1);
        *remote = (RemoteFile){{read_remote}, hub, file};
        input = input_new_remote(name, file->size, &remote->remote);
    }
    if (input && file)
        input->checksum = g_strdup(hub_file_etag(file));
    return input;
}

const HubFile *hub_file_of(const Input *input)
{
    return ((const RemoteFile *)input->remote)->file;
}

typedef struct {
    const HubRepository *hub;
    const char *folder;
    const GPtrArray *names;
} HeaderPrefetch;

static bool read_header_ahead(void *context, size_t task, GError **error)
{
    const HeaderPrefetch *headers = context;
    g_autofree char *path = g_build_filename(headers->folder, headers->names->pdata[task], NULL);
    g_autoptr(Input) input = hub_open_input(headers->hub, path, NULL);
    uint64_t length; /* of a safetensors header; GGUF's magic makes it far too large */
    if (!input || !input_is_remote(input) || input->size < sizeof length)
        return true;
    if (!input_read(input, 0, &length, sizeof length, error))
        return false;
    if (length > MIN(LONGEST_BYTES, input->size - sizeof length))
        return true;
    g_autofree char *header = g_malloc(length);
    return input_read(input, sizeof length, header, length, error);
}

bool hub_prefetch_headers(const HubRepository *hub, const char *folder, const GPtrArray *names,
                          GError **error)
{
    return !hub || hub_run_tasks(HEADER_THREADS, names->len, read_header_ahead,
                                 &(HeaderPrefetch){hub, folder, names}, 0, hub_watcher(), error);
}
