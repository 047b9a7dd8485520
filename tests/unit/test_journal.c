/* What a journal still says when its end is torn or one of its bytes has changed. */
#include "scratch.h"

#include "job/output/journal.h"

enum { RECORDS = 5 };

static GByteArray *make_records(void)
{
    GByteArray *records = g_byte_array_new();
    journal_put_field(records, 3, &(FingerprintField){{{2}}, "gptq"});
    journal_put_written(records, &(WrittenTensors){0, 10, {{1}}});
    journal_put_stats(records, &(JournalStats){7, {.count = 99}});
    journal_put_clock(records, (WorkClock){30, 1});
    journal_put_seal(records);
    return records;
}

static void assert_has_first(const void *bytes, size_t size, size_t count, size_t record_bytes)
{
    Journal journal = journal_parse(bytes, size);
    assert_int_equal(journal.bytes, count * record_bytes);
    assert_int_equal(journal.fields[3].digest.bytes[0], count > 0 ? 2 : 0);
    assert_int_equal(journal.written->len, count >= 2);
    assert_int_equal(journal.clock.worked, count >= 4 ? 30 : 0);
    assert_int_equal(journal.stats->len, count >= 3);
    assert_int_equal(journal.sealed, count == RECORDS);
    journal_clear(&journal);
}

static void a_torn_end_loses_only_its_record(void **state G_GNUC_UNUSED)
{
    g_autoptr(GByteArray) records = make_records();
    size_t each = records->len / RECORDS;
    for (size_t size = 0; size <= records->len; size++)
        assert_has_first(records->data, size, size / each, each);
}

static void a_changed_byte_ends_the_journal(void **state G_GNUC_UNUSED)
{
    g_autoptr(GByteArray) records = make_records();
    size_t each = records->len / RECORDS;
    for (size_t i = 0; i < records->len; i++) {
        records->data[i] ^= 1;
        assert_has_first(records->data, records->len, i / each, each);
        records->data[i] ^= 1;
    }
}

static void records_without_a_start_say_nothing(void **state G_GNUC_UNUSED)
{
    g_autoptr(GByteArray) records = make_records();
    size_t each = records->len / RECORDS;
    assert_has_first(records->data + each, records->len - each, 0, each);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_torn_end_loses_only_its_record),
        cmocka_unit_test(a_changed_byte_ends_the_journal),
        cmocka_unit_test(records_without_a_start_say_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
