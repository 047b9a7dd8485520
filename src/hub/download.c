#include "hub/download.h"

#include "base/input.h"
#include "base/input_limits.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PARTIAL ".incomplete"

enum { THREADS = 4, PIECE_BYTES = 1 << 20 };

/* The download of one file into its ETAG.incomplete. */
typedef struct {
    const HubRepository *hub;
    const HubFile *file;
    const char *path;
    int descriptor;
    GChecksum *digest;
} Download;

static bool refuse_write(const Download *download, GError **error)
{
    return status_fail(error, "cannot write %s: %s; make room, or move the cache with HF_HUB_CACHE",
                       download->path, g_strerror(errno));
}

static bool write_bytes(void *context, const char *bytes, size_t size, GError **error)
{
    Download *download = context;
    for (size_t done = 0; done < size;) {
        ssize_t put = write(download->descriptor, bytes + done, size - done);
        if (put < 0 && errno != EINTR)
            return refuse_write(download, error);
        done += put > 0 ? (size_t)put : 0;
    }
    g_checksum_update(download->digest, (const guchar *)bytes, (gssize)size);
    hub_watcher()->done += size;
    return true;
}

/* Restarts the checksum, and feeds it the bytes that an earlier download left. */
static bool digest_kept(Download *download, uint64_t kept, GError **error)
{
    g_clear_pointer(&download->digest, g_checksum_free);
    download->digest = hub_file_start_checksum(download->file);
    g_autoptr(Input) input = input_open(download->path, error);
    g_autofree guchar *piece = g_malloc(MIN(kept, PIECE_BYTES));
    for (uint64_t done = 0; input && done < kept; done += PIECE_BYTES) {
        size_t size = MIN(PIECE_BYTES, kept - done);
        if (hub_watcher()->cancelled)
            return status_cancel(error);
        if (!input_read(input, done, piece, size, error))
            return false;
        g_checksum_update(download->digest, piece, (gssize)size);
    }
    return input != NULL;
}

static bool receive_from(Download *download, uint64_t kept, GError **error)
{
    const HubRepository *hub = download->hub;
    if (ftruncate(download->descriptor, (off_t)kept) != 0)
        return refuse_write(download, error);
    g_autofree char *url = hub_file_url(hub->client, hub->cache.commit, download->file);
    HubRange range = {.url = url,
                      .file_size = download->file->size,
                      .offset = kept,
                      .end = download->file->size,
                      .is_download = hub_watcher()->downloading,
                      .take = write_bytes,
                      .context = download};
    bool received =
        digest_kept(download, kept, error) && hub_client_range(hub->client, &range, error);
    g_free(range.signed_url);
    return received;
}

static bool is_intact(const Download *download)
{
    return strcmp(g_checksum_get_string(download->digest), hub_file_etag(download->file)) == 0;
}

/* How much of the file an earlier download left. */
static uint64_t kept_bytes(const HubRepository *hub, const HubFile *file)
{
    g_autofree char *path = hub_cache_blob(&hub->cache, file, PARTIAL);
    struct stat status;
    return stat(path, &status) == 0 && (uint64_t)status.st_size <= file->size
               ? (uint64_t)status.st_size
               : 0;
}

static bool receive(Download *download, GError **error)
{
    uint64_t kept = kept_bytes(download->hub, download->file);
    if (!receive_from(download, kept, error))
        return false;
    /* The bytes from the earlier download may be the corrupt ones, so start again from nothing. */
    if (kept > 0 && !is_intact(download)) {
        hub_watcher()->total += download->file->size;
        if (!receive_from(download, 0, error))
            return false;
    }
    if (!is_intact(download)) {
        unlink(download->path);
        return status_fail(error, "arrived with the wrong checksum, and was thrown away; try "
                                  "again, and check HF_ENDPOINT and any proxy");
    }
    g_autofree char *blob = hub_cache_blob(&download->hub->cache, download->file, "");
    return (fsync(download->descriptor) == 0 && rename(download->path, blob) == 0) ||
           refuse_write(download, error);
}

static bool download_locked(const HubRepository *hub, const HubFile *file, GError **error)
{
    if (hub_cache_has(&hub->cache, file)) {
        hub_watcher()->done += file->size;
        return true;
    }
    g_autofree char *path = hub_cache_blob(&hub->cache, file, PARTIAL);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    Download download = {hub, file, path, descriptor, NULL};
    if (descriptor < 0)
        return refuse_write(&download, error);
    bool received = receive(&download, error);
    g_clear_pointer(&download.digest, g_checksum_free);
    close(descriptor);
    return received && hub_cache_link(&hub->cache, file, true, error);
}

static bool download_file(const HubRepository *hub, const HubFile *file, GError **error)
{
    g_autofree char *blobs = g_build_filename(hub->cache.root, "blobs", NULL);
    int lock = hub_cache_make_folder(blobs, error) ? hub_cache_lock(&hub->cache, file, error) : -1;
    bool downloaded = lock >= 0 && download_locked(hub, file, error);
    if (lock >= 0)
        close(lock);
    if (!downloaded)
        g_prefix_error(error, "%s/%s: ", hub->name, file->path);
    return downloaded;
}

bool hub_download_companion(const HubRepository *hub, const char *path, GError **error)
{
    const HubFile *file = hub_find(hub, path);
    if (!file || hub_cache_has(&hub->cache, file))
        return true;
    if (file->size > LIMIT_COMPANION_BYTES)
        return status_fail(
            error, "%s/%s: is %s, past the limit of %s for such a file; check the name", hub->name,
            file->path, text_bytes(file->size).text, text_bytes(LIMIT_COMPANION_BYTES).text);
    return hub_check_online(hub, file, error) && download_file(hub, file, error);
}

uint64_t hub_missing_bytes(const HubRepository *hub, const GPtrArray *files)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < files->len; i++) {
        const HubFile *file = files->pdata[i];
        bytes += hub_cache_has(&hub->cache, file) ? 0 : file->size - kept_bytes(hub, file);
    }
    return bytes;
}

static bool check_room(const HubRepository *hub, uint64_t bytes, GError **error)
{
    struct statvfs disk;
    if (statvfs(hub->cache.root, &disk) != 0 || disk.f_blocks == 0 ||
        bytes <= (uint64_t)disk.f_bavail * disk.f_frsize)
        return true;
    return status_fail(error,
                       "%s: downloading needs %s, and the disk of %s has %s free; make room, or "
                       "move the cache with HF_HUB_CACHE",
                       hub->name, text_bytes(bytes).text, hub->cache.root,
                       text_bytes((uint64_t)disk.f_bavail * disk.f_frsize).text);
}

typedef struct {
    const HubRepository *hub;
    const GPtrArray *files;
} DownloadList;

static bool download_one(void *context, size_t task, GError **error)
{
    const DownloadList *list = context;
    return download_file(list->hub, list->files->pdata[task], error);
}

bool hub_download(const HubRepository *hub, const GPtrArray *files, Progress *progress,
                  GError **error)
{
    g_autoptr(GPtrArray) missing = g_ptr_array_new();
    for (guint i = 0; i < files->len; i++)
        if (!hub_cache_has(&hub->cache, files->pdata[i]))
            g_ptr_array_add(missing, files->pdata[i]);
    if (missing->len == 0)
        return true;
    for (guint i = 0; i < missing->len; i++)
        if (!hub_check_size(hub, missing->pdata[i], error))
            return false;
    uint64_t bytes = hub_missing_bytes(hub, missing);
    return hub_check_online(hub, missing->pdata[0], error) && check_room(hub, bytes, error) &&
           hub_run_tasks(THREADS, missing->len, download_one, &(DownloadList){hub, missing}, bytes,
                         progress, error);
}
