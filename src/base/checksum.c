#include "base/checksum.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

/* Small enough to stay in the processor's cache between the read and the hash. */
enum { PIECE_BYTES = 256 << 10 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(XXH3_state_t, XXH3_freeState)

Digest digest_of(const void *contents, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(contents, size);
    Digest digest;
    memcpy(digest.bytes, &hash, sizeof digest.bytes);
    return digest;
}

Digest digest_finish(GChecksum *sum)
{
    Digest digest;
    g_checksum_get_digest(sum, digest.bytes, &(gsize){sizeof digest.bytes});
    return digest;
}

bool digest_equal(Digest one, Digest other)
{
    return memcmp(one.bytes, other.bytes, sizeof one.bytes) == 0;
}

bool checksum_of_range(const Spill *file, uint64_t offset, uint64_t size, Digest *digest,
                       GError **error)
{
    g_autoptr(XXH3_state_t) state = XXH3_createState();
    XXH3_128bits_reset(state);
    g_autofree void *piece = g_malloc(MIN(size, PIECE_BYTES));
    for (uint64_t done = 0; done < size; done += PIECE_BYTES) {
        size_t length = MIN(PIECE_BYTES, size - done);
        if (!spill_read(file, offset + done, piece, length, error))
            return false;
        XXH3_128bits_update(state, piece, length);
    }
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    memcpy(digest->bytes, &hash, sizeof digest->bytes);
    return true;
}

bool checksum_of_input(const Input *input, uint64_t offset, uint64_t size, Digest *digest,
                       GError **error)
{
    Spill file = {input->descriptor, input->path, "the file"};
    return checksum_of_range(&file, offset, size, digest, error);
}

bool checksum_commit(const Spill *draft, uint64_t size, const char *path, bool durable,
                     GError **error)
{
    Digest digest;
    if (!checksum_of_range(draft, 0, size, &digest, error) ||
        !spill_write(draft, size, &digest, sizeof digest, error) ||
        (durable && !spill_sync(draft, error)))
        return false;
    return rename(draft->path, path) == 0 || status_errno(error, "%s: cannot create", path);
}

Input *checksum_open_intact(const char *path)
{
    g_autoptr(Input) file = input_open(path, NULL);
    Digest stated, found;
    if (!file || file->size < sizeof stated)
        return NULL;
    uint64_t size = file->size - sizeof stated;
    bool intact = input_read(file, size, &stated, sizeof stated, NULL) &&
                  checksum_of_input(file, 0, size, &found, NULL) && digest_equal(stated, found);
    return intact ? g_steal_pointer(&file) : NULL;
}

/* A log is a row of these. A changed bit in any field makes the digest disagree. */
typedef struct {
    uint64_t offset, size;
    Digest digest;
} LoggedRange;

struct ChecksumLog {
    Spill file;
    uint64_t bytes;
    GArray *noted; /* of LoggedRange, with no digests yet */
    pthread_mutex_t lock;
};

ChecksumLog *checksum_log_open(const char *path, GError **error)
{
    g_autofree char *log_path = g_strconcat(path, CHECKSUM_LOG_SUFFIX, NULL);
    struct stat earlier;
    uint64_t bytes = stat(log_path, &earlier) == 0 ? (uint64_t)earlier.st_size : 0;
    /* A crash may have torn the last range, which no checkpoint then relies on. */
    bytes -= bytes % sizeof(LoggedRange);
    Spill file = {-1, NULL, "the checksums"};
    int failure = spill_open(&file, log_path, bytes);
    if (failure) {
        status_fail(error, "%s: cannot create: %s", log_path, g_strerror(failure));
        return NULL;
    }
    ChecksumLog *log = g_new(ChecksumLog, 1);
    *log = (ChecksumLog){file, bytes, g_array_new(FALSE, FALSE, sizeof(LoggedRange)),
                         PTHREAD_MUTEX_INITIALIZER};
    return log;
}

void checksum_log_close(ChecksumLog *log)
{
    if (!log)
        return;
    spill_close(&log->file);
    g_array_unref(log->noted);
    g_free(log);
}

void checksum_log_note(ChecksumLog *log, uint64_t offset, uint64_t size)
{
    LoggedRange range = {.offset = offset, .size = size};
    pthread_mutex_lock(&log->lock);
    g_array_append_val(log->noted, range);
    pthread_mutex_unlock(&log->lock);
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t first = ((const LoggedRange *)a)->offset, second = ((const LoggedRange *)b)->offset;
    return (first > second) - (first < second);
}

bool checksum_log_sync(ChecksumLog *log, const Spill *file, GError **error)
{
    g_array_sort(log->noted, compare_offsets);
    LoggedRange *ranges = (LoggedRange *)(void *)log->noted->data;
    size_t count = 0; /* once those that touch are joined */
    for (guint i = 0; i < log->noted->len; i++) {
        LoggedRange *last = count > 0 ? &ranges[count - 1] : NULL;
        if (last && ranges[i].offset <= last->offset + last->size)
            last->size = MAX(last->size, ranges[i].offset + ranges[i].size - last->offset);
        else
            ranges[count++] = ranges[i];
    }
    for (size_t i = 0; i < count; i++)
        if (!checksum_of_range(file, ranges[i].offset, ranges[i].size, &ranges[i].digest, error))
            return false;
    if (!spill_write(&log->file, log->bytes, ranges, count * sizeof *ranges, error))
        return false;
    log->bytes += count * sizeof *ranges;
    g_array_set_size(log->noted, 0);
    return spill_sync(&log->file, error);
}

bool checksum_log_is_intact(const char *path)
{
    g_autofree char *log_path = g_strconcat(path, CHECKSUM_LOG_SUFFIX, NULL);
    g_autoptr(Input) log = input_open(log_path, NULL);
    g_autoptr(Input) file = input_open(path, NULL);
    if (!log || !file)
        return false;
    LoggedRange range;
    for (uint64_t at = 0; at + sizeof range <= log->size; at += sizeof range) {
        Digest found;
        if (!input_read(log, at, &range, sizeof range, NULL) ||
            !checksum_of_input(file, range.offset, range.size, &found, NULL) ||
            !digest_equal(found, range.digest))
            return false;
    }
    return true;
}
