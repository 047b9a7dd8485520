#include "base/cache.h"

#include "base/path.h"

#include <string.h>
#include <unistd.h>

/* Files of up to WHOLE_BYTES in all are hashed whole, which takes some milliseconds. */
enum { WHOLE_BYTES = 64 << 20, SAMPLES = 16, SAMPLE_BYTES = 64 << 10, COPY_BYTES = 1 << 20 };

GChecksum *cache_key_new(const char *version)
{
    GChecksum *key = g_checksum_new(G_CHECKSUM_MD5);
    cache_key_add_text(key, PACKAGE_VERSION " ");
    cache_key_add_text(key, version);
    return key;
}

void cache_key_add(GChecksum *key, const void *bytes, size_t size)
{
    g_checksum_update(key, bytes, (gssize)size);
}

void cache_key_add_text(GChecksum *key, const char *text)
{
    g_checksum_update(key, (const guchar *)text, -1);
}

static void add_range(GChecksum *key, const Input *file, uint64_t offset, uint64_t size)
{
    /* A file that cannot be read fails the work that the key is for. */
    Digest digest = {0};
    checksum_of_input(file, offset, size, &digest, NULL);
    cache_key_add(key, &digest, sizeof digest);
}

/* A large file goes by its inode and time of writing, which chmod, ln and mv keep. The samples tell
 * files apart where those are alike, as when archives with fixed times are unpacked in turn. */
void cache_key_add_files(GChecksum *key, const Input *const *files, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += files[i]->size;
    for (size_t i = 0; i < count; i++) {
        const Input *file = files[i];
        if (file->checksum) {
            cache_key_add_text(key, file->checksum);
        } else if (total <= WHOLE_BYTES || file->size <= (uint64_t)SAMPLES * SAMPLE_BYTES) {
            add_range(key, file, 0, file->size);
        } else {
            FileStamp stamp = path_stamp_written(&file->identity);
            cache_key_add(key, &file->identity.st_ino, sizeof file->identity.st_ino);
            cache_key_add(key, &stamp, sizeof stamp);
            for (uint64_t k = 0; k < SAMPLES; k++)
                add_range(key, file, (file->size - SAMPLE_BYTES) * k / (SAMPLES - 1), SAMPLE_BYTES);
        }
    }
}

void cache_key_add_file(GChecksum *key, const Input *file)
{
    cache_key_add_files(key, &file, 1);
}

char *cache_folder(const char *kind)
{
    return g_build_filename(g_get_user_cache_dir(), PACKAGE, kind, NULL);
}

char *cache_path(const char *kind, GChecksum *key)
{
    g_autofree char *folder = cache_folder(kind);
    return g_build_filename(folder, g_checksum_get_string(key), NULL);
}

static bool copy_file(const Spill *from, const Spill *to, uint64_t size, GError **error)
{
    g_autofree void *piece = g_malloc(COPY_BYTES);
    for (uint64_t done = 0; done < size; done += COPY_BYTES) {
        size_t length = MIN(COPY_BYTES, size - done);
        if (!spill_read(from, done, piece, length, error) ||
            !spill_write(to, done, piece, length, error))
            return false;
    }
    return true;
}

/* The contents are in `file` if there is one, and else in `bytes`. */
static bool store_entry(const char *path, const void *bytes, const Spill *file, uint64_t size,
                        unsigned max_entries, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_mkdir_with_parents(folder, 0700) != 0)
        return status_errno(error, "%s: cannot create", folder);
    Spill draft = {-1, NULL, "the cache"};
    int failure = spill_create(&draft, folder, "cache", size + sizeof(Digest), true);
    if (failure)
        return status_fail(error, "%s: cannot create: %s", path, g_strerror(failure));

    bool done =
        file ? copy_file(file, &draft, size, error) : spill_write(&draft, 0, bytes, size, error);
    done = done && checksum_commit(&draft, size, path, false, error);
    if (!done)
        unlink(draft.path);
    spill_close(&draft);
    if (!done)
        return false;

    /* The new entry stays even if the others' times lie ahead, as on a disk with its own clock. */
    g_autoptr(GPtrArray) entries = path_list_newest_first(folder);
    unsigned others = 0;
    for (guint i = 0; i < entries->len; i++)
        if (!g_str_equal(entries->pdata[i], path) && ++others >= max_entries)
            unlink(entries->pdata[i]);
    return true;
}

bool cache_store(const char *path, const void *contents, size_t size, unsigned max_entries,
                 const char *what, GPtrArray *warnings)
{
    g_autoptr(GError) error = NULL;
    bool stored = store_entry(path, contents, NULL, size, max_entries, &error);
    if (!stored && warnings)
        warnings_add(warnings, "not-cached", "%s is not kept for another run: %s", what,
                     error->message);
    return stored;
}

void cache_store_file(const char *path, const Spill *contents, uint64_t size, unsigned max_entries)
{
    store_entry(path, NULL, contents, size, max_entries, NULL);
}

GBytes *cache_load(const char *path, size_t limit)
{
    g_autoptr(GBytes) file = input_read_all(path, limit + sizeof(Digest), NULL);
    if (!file || g_bytes_get_size(file) < sizeof(Digest))
        return NULL;
    size_t size = g_bytes_get_size(file) - sizeof(Digest);
    const guint8 *contents = g_bytes_get_data(file, NULL);
    if (memcmp(contents + size, digest_of(contents, size).bytes, sizeof(Digest)) != 0)
        return NULL;
    return g_bytes_new_from_bytes(file, 0, size);
}
