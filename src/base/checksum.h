/* The checksums of files that outlast a run: caches, checkpoints and staged weights. A file that is
 * written once ends with its digest. One that is filled in by offset has a log of its ranges. */
#pragma once

#include "base/input.h"
#include "base/spill.h"

/* A 128-bit hash that tells contents apart and reveals corruption, though not forgery. */
typedef struct {
    uint8_t bytes[16];
} Digest;

/* XXH3, which runs at the speed of memory. */
Digest digest_of(const void *contents, size_t size);
/* Closes an MD5, in which the few bytes of a key have been gathered. */
Digest digest_finish(GChecksum *sum);
bool digest_equal(Digest one, Digest other);

bool checksum_of_range(const Spill *file, uint64_t offset, uint64_t size, Digest *digest,
                       GError **error);
/* For an input that is on this machine. */
bool checksum_of_input(const Input *input, uint64_t offset, uint64_t size, Digest *digest,
                       GError **error);

/* Writes the digest of the draft's first `size` bytes after them, and renames the draft to `path`.
 * A `durable` file reaches the disk before it gets that name. */
bool checksum_commit(const Spill *draft, uint64_t size, const char *path, bool durable,
                     GError **error);
/* Opens a file that was committed; NULL unless it ends with the digest of the rest. */
Input *checksum_open_intact(const char *path);

/* The log of PATH is PATH.checksums. */
#define CHECKSUM_LOG_SUFFIX ".checksums"
typedef struct ChecksumLog ChecksumLog;

/* Makes the file's log, or opens it to add to. */
ChecksumLog *checksum_log_open(const char *path, GError **error);
void checksum_log_close(ChecksumLog *log);
/* Notes a range that has been written, and that will not change once it is logged. Safe on any
 * thread. */
void checksum_log_note(ChecksumLog *log, uint64_t offset, uint64_t size);
/* Logs the ranges noted so far, and returns once the log is on disk. */
bool checksum_log_sync(ChecksumLog *log, const Spill *file, GError **error);
/* Whether the file and its log are there, and every logged range is as it was. */
bool checksum_log_is_intact(const char *path);
