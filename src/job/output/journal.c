#include "job/output/journal.h"

#include <stddef.h>
#include <string.h>

/* "qpj" and a letter, which stand out in a dump. */
enum {
    KIND_FIELD = 0x416A7071,
    KIND_CLOCK = 0x436A7071,
    KIND_STATS = 0x466A7071,
    KIND_WRITTEN = 0x576A7071,
    KIND_SEAL = 0x456A7071
};

typedef struct {
    uint64_t number;
    FingerprintField field;
} NumberedField;

typedef struct {
    uint64_t kind;
    union {
        NumberedField numbered;
        WorkClock clock;
        JournalStats stats;
        WrittenTensors written;
    };
    Digest check;
} JournalRecord;

static Digest check_of(const JournalRecord *record)
{
    return digest_of(record, offsetof(JournalRecord, check));
}

static bool apply_record(Journal *journal, const JournalRecord *record)
{
    if (journal->bytes == 0 && record->kind != KIND_FIELD)
        return false;
    switch (record->kind) {
    case KIND_FIELD:
        if (record->numbered.number >= JOURNAL_MAX_FIELDS ||
            !memchr(record->numbered.field.value, '\0', sizeof record->numbered.field.value))
            return false;
        journal->fields[record->numbered.number] = record->numbered.field;
        return true;
    case KIND_CLOCK:
        journal->clock = record->clock;
        return true;
    case KIND_STATS:
        g_array_append_val(journal->stats, record->stats);
        return true;
    case KIND_WRITTEN:
        g_array_append_val(journal->written, record->written);
        return true;
    case KIND_SEAL:
        journal->sealed = true;
        return true;
    default:
        return false;
    }
}

Journal journal_parse(const void *bytes, size_t size)
{
    Journal journal = {.written = g_array_new(FALSE, FALSE, sizeof(WrittenTensors)),
                       .stats = g_array_new(FALSE, FALSE, sizeof(JournalStats))};
    for (JournalRecord record; size - journal.bytes >= sizeof record;
         journal.bytes += sizeof record) {
        memcpy(&record, (const char *)bytes + journal.bytes, sizeof record);
        if (!digest_equal(record.check, check_of(&record)) || !apply_record(&journal, &record))
            break;
    }
    return journal;
}

void journal_clear(Journal *journal)
{
    g_clear_pointer(&journal->written, g_array_unref);
    g_clear_pointer(&journal->stats, g_array_unref);
    *journal = (Journal){0};
}

static void put(GByteArray *records, uint64_t kind, const void *contents, size_t size)
{
    JournalRecord record;
    memset(&record, 0, sizeof record);
    record.kind = kind;
    memcpy((char *)&record + offsetof(JournalRecord, stats), contents, size);
    record.check = check_of(&record);
    g_byte_array_append(records, (const guint8 *)&record, sizeof record);
}

void journal_put_field(GByteArray *records, unsigned number, const FingerprintField *field)
{
    put(records, KIND_FIELD, &(NumberedField){number, *field}, sizeof(NumberedField));
}

void journal_put_clock(GByteArray *records, WorkClock clock)
{
    put(records, KIND_CLOCK, &clock, sizeof clock);
}

void journal_put_stats(GByteArray *records, const JournalStats *stats)
{
    put(records, KIND_STATS, stats, sizeof *stats);
}

void journal_put_written(GByteArray *records, const WrittenTensors *written)
{
    put(records, KIND_WRITTEN, written, sizeof *written);
}

void journal_put_seal(GByteArray *records)
{
    put(records, KIND_SEAL, "", 0);
}
