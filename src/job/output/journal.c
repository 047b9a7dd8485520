#include "job/output/journal.h"

#include <stddef.h>
#include <string.h>

/* "qpj" and a letter, to be known in a dump. */
enum {
    KIND_ASPECT = 0x416A7071,
    KIND_CLOCK = 0x436A7071,
    KIND_FIGURES = 0x466A7071,
    KIND_WRITTEN = 0x576A7071,
    KIND_SEAL = 0x456A7071
};

typedef struct {
    uint64_t number;
    Aspect aspect;
} NumberedAspect;

typedef struct {
    uint64_t kind;
    union {
        NumberedAspect numbered;
        WorkClock clock;
        TensorFigures figures;
        WrittenTensors written;
    };
    Digest check;
} Record;

static Digest check_of(const Record *record)
{
    return digest_of(record, offsetof(Record, check));
}

static bool take(Journal *journal, const Record *record)
{
    if (journal->bytes == 0 && record->kind != KIND_ASPECT)
        return false;
    switch (record->kind) {
    case KIND_ASPECT:
        if (record->numbered.number >= JOURNAL_MAX_ASPECTS ||
            !memchr(record->numbered.aspect.value, '\0', sizeof record->numbered.aspect.value))
            return false;
        journal->aspects[record->numbered.number] = record->numbered.aspect;
        return true;
    case KIND_CLOCK:
        journal->clock = record->clock;
        return true;
    case KIND_FIGURES:
        g_array_append_val(journal->figures, record->figures);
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
                       .figures = g_array_new(FALSE, FALSE, sizeof(TensorFigures))};
    for (Record record; size - journal.bytes >= sizeof record; journal.bytes += sizeof record) {
        memcpy(&record, (const char *)bytes + journal.bytes, sizeof record);
        if (!digest_equal(record.check, check_of(&record)) || !take(&journal, &record))
            break;
    }
    return journal;
}

void journal_clear(Journal *journal)
{
    g_clear_pointer(&journal->written, g_array_unref);
    g_clear_pointer(&journal->figures, g_array_unref);
    *journal = (Journal){0};
}

static void put(GByteArray *records, uint64_t kind, const void *contents, size_t size)
{
    Record record;
    memset(&record, 0, sizeof record);
    record.kind = kind;
    memcpy((char *)&record + offsetof(Record, figures), contents, size);
    record.check = check_of(&record);
    g_byte_array_append(records, (const guint8 *)&record, sizeof record);
}

void journal_put_aspect(GByteArray *records, unsigned number, const Aspect *aspect)
{
    put(records, KIND_ASPECT, &(NumberedAspect){number, *aspect}, sizeof(NumberedAspect));
}

void journal_put_clock(GByteArray *records, WorkClock clock)
{
    put(records, KIND_CLOCK, &clock, sizeof clock);
}

void journal_put_figures(GByteArray *records, const TensorFigures *figures)
{
    put(records, KIND_FIGURES, figures, sizeof *figures);
}

void journal_put_written(GByteArray *records, const WrittenTensors *written)
{
    put(records, KIND_WRITTEN, written, sizeof *written);
}

void journal_put_seal(GByteArray *records)
{
    put(records, KIND_SEAL, "", 0);
}
