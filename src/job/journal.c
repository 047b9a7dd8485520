#include "job/journal.h"

#include <stddef.h>
#include <string.h>

/* "qpj" and a letter, to be known in a dump. */
enum {
    KIND_START = 0x536A7071,
    KIND_FIGURES = 0x466A7071,
    KIND_WRITTEN = 0x576A7071,
    KIND_SEAL = 0x456A7071
};

typedef struct {
    uint64_t kind;
    union {
        struct {
            Digest source, plan;
        } start;
        TensorFigures figures;
        Frontier written;
        Digest seal;
    };
    Digest check;
} Record;

static Digest check_of(const Record *record)
{
    return digest_of(record, offsetof(Record, check));
}

static bool take(Journal *journal, const Record *record)
{
    if ((record->kind == KIND_START) != (journal->bytes == 0))
        return false;
    switch (record->kind) {
    case KIND_START:
        journal->source = record->start.source;
        journal->plan = record->start.plan;
        return true;
    case KIND_FIGURES:
        g_array_append_val(journal->figures, record->figures);
        return true;
    case KIND_WRITTEN:
        journal->written = record->written;
        return true;
    case KIND_SEAL:
        journal->sealed = true;
        journal->seal = record->seal;
        return true;
    default:
        return false;
    }
}

Journal journal_parse(const void *bytes, size_t size)
{
    Journal journal = {.figures = g_array_new(FALSE, FALSE, sizeof(TensorFigures))};
    for (Record record; size - journal.bytes >= sizeof record; journal.bytes += sizeof record) {
        memcpy(&record, (const char *)bytes + journal.bytes, sizeof record);
        if (!digest_equal(record.check, check_of(&record)) || !take(&journal, &record))
            break;
    }
    return journal;
}

void journal_clear(Journal *journal)
{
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

void journal_put_start(GByteArray *records, Digest source, Digest plan)
{
    const Digest both[] = {source, plan};
    put(records, KIND_START, both, sizeof both);
}

void journal_put_figures(GByteArray *records, const TensorFigures *figures)
{
    put(records, KIND_FIGURES, figures, sizeof *figures);
}

void journal_put_written(GByteArray *records, Frontier written)
{
    put(records, KIND_WRITTEN, &written, sizeof written);
}

void journal_put_seal(GByteArray *records, Digest seal)
{
    put(records, KIND_SEAL, &seal, sizeof seal);
}
