/* What an unfinished run has safely on disk, as records that are only ever appended. Each has a
 * checksum, so one that a crash tore ends the journal. */
#pragma once

#include "base/checksum.h"
#include "encode/error_stats.h"

enum { JOURNAL_MAX_FIELDS = 16 };

/* One of the things that decide the output; see fingerprint.h. */
typedef struct {
    Digest digest;
    char value[40]; /* for people, or empty */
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
    int64_t at;     /* the time of day that it says so of */
} WorkClock;

typedef struct {
    size_t bytes;                                /* of the sound records; 0 where there are none */
    FingerprintField fields[JOURNAL_MAX_FIELDS]; /* what the run was for */
    WorkClock clock; /* the latest; all zeros until the aspects are complete */
    GArray *written; /* of WrittenTensors, which the reader must check */
    GArray *figures; /* of JournalStats, likewise */
    bool sealed;     /* the files are complete, and some may have their names */
} Journal;

/* Takes any bytes at all. */
Journal journal_parse(const void *bytes, size_t size);
void journal_clear(Journal *journal);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Journal, journal_clear)

/* Each appends a record. A run starts with its aspects and then a clock. */
void journal_put_field(GByteArray *records, unsigned number, const FingerprintField *field);
void journal_put_clock(GByteArray *records, WorkClock clock);
void journal_put_stats(GByteArray *records, const JournalStats *figures);
void journal_put_written(GByteArray *records, const WrittenTensors *written);
void journal_put_seal(GByteArray *records);
