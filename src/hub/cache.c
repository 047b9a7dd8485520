#include "hub/cache.h"

#include "base/input.h"
#include "hub/environment.h"
#include "hub/hub_id.h"
#include "hub/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { REF_BYTES = 256 };
#define LOCK_SECONDS 0.1

void hub_cache_init(HubCache *cache, const char *repository)
{
    g_autofree char *folder = hub_cache_folder();
    g_autoptr(GString) name = g_string_append(g_string_new("models/"), repository);
    g_string_replace(name, "/", "--", 0);
    *cache = (HubCache){.root = g_build_filename(folder, name->str, NULL),
                        .locks = g_build_filename(folder, ".locks", name->str, NULL)};
}

void hub_cache_choose(HubCache *cache, const char *commit)
{
    g_free(cache->commit);
    g_free(cache->snapshot);
    g_free(cache->listing);
    g_free(cache->shared_listing);
    cache->commit = g_strdup(commit);
    cache->snapshot = g_build_filename(cache->root, "snapshots", commit, NULL);
    cache->listing = g_strdup_printf("%s/quantplan/%s.json", cache->root, commit);
    cache->shared_listing = g_strdup_printf("%s/trees/%s.json", cache->root, commit);
}

void hub_cache_clear(HubCache *cache)
{
    g_free(cache->root);
    g_free(cache->locks);
    g_free(cache->commit);
    g_free(cache->snapshot);
    g_free(cache->listing);
    g_free(cache->shared_listing);
}

char *hub_cache_read_ref(const HubCache *cache, const char *revision)
{
    if (hub_is_hex(revision, HUB_COMMIT_DIGITS))
        return g_strdup(revision);
    g_autofree char *path = g_build_filename(cache->root, "refs", revision, NULL);
    g_autoptr(GBytes) contents = input_read_all(path, REF_BYTES, NULL);
    g_autofree char *commit =
        contents ? g_strstrip(g_strdup(g_bytes_get_data(contents, NULL))) : NULL;
    return hub_is_hex(commit, HUB_COMMIT_DIGITS) ? g_steal_pointer(&commit) : NULL;
}

void hub_cache_write_ref(const HubCache *cache, const char *revision)
{
    g_autofree char *known = hub_cache_read_ref(cache, revision);
    g_autofree char *path = g_build_filename(cache->root, "refs", revision, NULL);
    if (g_strcmp0(known, cache->commit) != 0)
        hub_cache_store(path, cache->commit);
}

bool hub_cache_make_folder(const char *folder, GError **error)
{
    return g_mkdir_with_parents(folder, 0777) == 0 ||
           status_fail(error, "cannot make %s: %s; set HF_HUB_CACHE to a folder that you can write",
                       folder, g_strerror(errno));
}

static bool make_parent(const char *path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    return hub_cache_make_folder(folder, error);
}

void hub_cache_store(const char *path, const char *text)
{
    if (make_parent(path, NULL))
        g_file_set_contents(path, text, -1, NULL);
}

char *hub_cache_blob(const HubCache *cache, const HubFile *file, const char *suffix)
{
    return g_strconcat(cache->root, "/blobs/", hub_file_etag(file), suffix, NULL);
}

static bool is_whole(const char *path, const HubFile *file)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (uint64_t)status.st_size == file->size;
}

bool hub_cache_has(const HubCache *cache, const HubFile *file)
{
    g_autofree char *path = g_build_filename(cache->snapshot, file->path, NULL);
    g_autofree char *blob = hub_cache_blob(cache, file, "");
    return is_whole(path, file) ||
           (is_whole(blob, file) && hub_cache_link(cache, file, false, NULL));
}

bool hub_cache_link(const HubCache *cache, const HubFile *file, bool is_new, GError **error)
{
    g_autofree char *path = g_build_filename(cache->snapshot, file->path, NULL);
    g_autofree char *blob = hub_cache_blob(cache, file, "");
    g_autoptr(GString) target = g_string_new("../../");
    for (const char *slash = strchr(file->path, '/'); slash; slash = strchr(slash + 1, '/'))
        g_string_append(target, "../");
    g_string_append_printf(target, "blobs/%s", hub_file_etag(file));
    if (!make_parent(path, error))
        return false;
    if (is_whole(path, file))
        return true;
    unlink(path);
    if (hub_wants_symlinks() && symlink(target->str, path) == 0)
        return true;
    /* Without symbolic links the snapshot holds the file itself, as with other clients. A blob that
     * other snapshots may link to stays where it is, if the disk has links of any kind. */
    if (!is_new && (linkat(AT_FDCWD, blob, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ||
                    symlink(target->str, path) == 0))
        return true;
    /* Another process may have just put the file there. */
    return is_whole(path, file) || rename(blob, path) == 0 ||
           status_errno(error, "cannot put the file at %s", path);
}

static bool is_still_at(int descriptor, const char *path)
{
    struct stat held, named;
    return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

int hub_cache_lock(const HubCache *cache, const HubFile *file, GError **error)
{
    g_autofree char *path = g_strdup_printf("%s/%s.lock", cache->locks, hub_file_etag(file));
    if (!make_parent(path, error))
        return -1;
    do {
        int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (descriptor < 0) {
            status_errno(error, "cannot open the lock %s", path);
            return -1;
        }
        /* On a file system without locks, only the checksum guards the blob. Some clients delete
         * the lock file as they unlock, so the one that was locked must still be in place. */
        if ((flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
            is_still_at(descriptor, path))
            return descriptor;
        close(descriptor);
    } while (hub_wait(hub_watcher(), LOCK_SECONDS, "another download", error));
    return -1;
}
