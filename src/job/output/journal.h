/* What an unfinished run has safely on disk. The journal is a file of records of one size, in the
 * machine's byte order, which are only ever appended:
 *
 *     | kind: 8 bytes | contents, padded with zeros | digest of the bytes before it |
 *
 *     kind      contents            appended
 *     field     FingerprintField    one for each field, as a run starts
 *     clock     WorkClock           after the fields and each `written`, and when calibration stops
 *     stats     JournalStats        for each finished tensor, if the job measures
 *     written   WrittenTensors      once those tensors' bytes have been synced
 *     seal      none                once all the files are complete
 *
 * A record with a wrong digest, as one that a crash tore, ends the journal. */
#pragma once

#include "base/checksum.h"
#include "encode/error_stats.h"

enum { JOURNAL_MAX_FIELDS = 16 };

/* One of the things that decide the output; see fingerprint.h. */
typedef struct {
    Digest digest;
    char value[40]; /* for messages, or empty */
} FingerprintField;

typedef struct {
    uint64_t tensor;
    ErrorStats stats;
} JournalStats;

typedef struct {
    uint64_t first, end; /* tensors */
    Digest digest;       /* of their bytes in the files */
} WrittenTensors;

/* Both in microseconds. */
typedef struct {
    int64_t worked; /* by all the runs so far */
    int64_t at;     /* the time of day of the record */
} WorkClock;

typedef struct {
    size_t bytes;                                /* of the valid records */
    FingerprintField fields[JOURNAL_MAX_FIELDS]; /* what the run was for */
    WorkClock clock; /* the latest; all zeros until the fields are complete */
    GArray *written; /* of WrittenTensors, whose numbers the caller must check */
    GArray *stats;   /* of JournalStats, likewise */
    bool sealed;     /* the files are complete, and some may have their final names */
} Journal;

/* Takes any bytes at all. */
Journal journal_parse(const void *bytes, size_t size);
void journal_clear(Journal *journal);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Journal, journal_clear)

/* Each appends a record. */
void journal_put_field(GByteArray *records, unsigned number, const FingerprintField *field);
void journal_put_clock(GByteArray *records, WorkClock clock);
void journal_put_stats(GByteArray *records, const JournalStats *stats);
void journal_put_written(GByteArray *records, const WrittenTensors *written);
void journal_put_seal(GByteArray *records);
