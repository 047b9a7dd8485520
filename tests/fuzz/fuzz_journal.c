/* The journal. No fuzzer finds a checksum, so the input also directs the writing of a sound one,
 * which is then corrupted. */
#include "fuzz.h"

#include "job/output/journal.h"

#include <string.h>

enum { MAX_RECORDS = 32 };

/* Each record is made of one of these. */
typedef struct {
    uint8_t kind;
    uint16_t corrupt_at;
    uint8_t flipped; /* to XOR there; 0 cuts the journal instead */
    union {
        Digest digest;
        WrittenTensors written;
        WorkClock clock;
        JournalStats stats;
    };
} Direction;

/* Returns how many bytes are sound, having checked that they alone say the same. */
static size_t sound_bytes(const void *data, size_t size)
{
    Journal whole = journal_parse(data, size);
    g_assert(whole.bytes <= size);
    Journal sound = journal_parse(data, whole.bytes);
    g_assert(sound.bytes == whole.bytes && sound.sealed == whole.sealed &&
             sound.stats->len == whole.stats->len && sound.written->len == whole.written->len &&
             sound.clock.worked == whole.clock.worked &&
             memcmp(sound.fields, whole.fields, sizeof sound.fields) == 0);
    size_t bytes = whole.bytes;
    journal_clear(&whole);
    journal_clear(&sound);
    return bytes;
}

static void put(GByteArray *records, const Direction *direction)
{
    if (records->len == 0)
        journal_put_field(records, direction->kind % JOURNAL_MAX_FIELDS,
                          &(FingerprintField){direction->digest, "value"});
    else if (direction->kind % 4 == 0)
        journal_put_written(records, &direction->written);
    else if (direction->kind % 4 == 1)
        journal_put_stats(records, &direction->stats);
    else if (direction->kind % 4 == 2)
        journal_put_clock(records, direction->clock);
    else
        journal_put_seal(records);
}

static void write_and_corrupt(const Direction *directions, size_t count)
{
    g_autoptr(GByteArray) records = g_byte_array_new();
    size_t ends[MAX_RECORDS + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        put(records, &directions[i]);
        ends[i + 1] = records->len;
    }
    g_assert(sound_bytes(records->data, records->len) == records->len);

    size_t place = directions->corrupt_at % records->len, spared = 0;
    while (ends[spared + 1] <= place)
        spared++;
    records->data[place] ^= directions->flipped;
    g_assert(sound_bytes(records->data, directions->flipped ? records->len : place) ==
             ends[spared]);
}

bool fuzz_journal(GBytes *input)
{
    size_t size;
    const void *data = g_bytes_get_data(input, &size);
    Direction directions[MAX_RECORDS];
    size_t count = MIN(size / sizeof *directions, MAX_RECORDS);
    if (count > 0)
        write_and_corrupt(memcpy(directions, data, count * sizeof *directions), count);
    return sound_bytes(data, size) > 0;
}
