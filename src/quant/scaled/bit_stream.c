/* Eight codes fill `bits` bytes. They are moved as one word, in three steps that each join or part
 * neighbouring fields. */
#include "quant/scaled/bit_stream.h"

#include <glib.h>
#include <string.h>

/* The lowest bit of each field of 16 and of 32 bits. */
#define EACH_PAIR UINT64_C(0x0001000100010001)
#define EACH_FOUR UINT64_C(0x0000000100000001)

static inline uint64_t low_bits(unsigned count)
{
    return (UINT64_C(1) << count) - 1;
}

static inline uint64_t join(uint64_t word, unsigned bits)
{
    uint64_t one = low_bits(bits) * EACH_PAIR, two = low_bits(2 * bits) * EACH_FOUR;
    word = (word & one) | (word >> (8 - bits) & one << bits);
    word = (word & two) | (word >> 16 & two) << 2 * bits;
    return (word & UINT32_MAX) | word >> 32 << 4 * bits;
}

/* Ignores what lies above the eight codes. */
static inline uint64_t part(uint64_t word, unsigned bits)
{
    uint64_t one = low_bits(bits) * EACH_PAIR, two = low_bits(2 * bits) * EACH_FOUR;
    word = (word & low_bits(4 * bits)) | word >> 4 * bits << 32;
    word = (word & two) | (word >> 2 * bits & two) << 16;
    return (word & one) | (word >> bits & one) << 8;
}

static inline uint64_t load(const uint8_t *bytes, size_t count)
{
    uint64_t word = 0;
    memcpy(&word, bytes, count);
    return GUINT64_FROM_LE(word);
}

static inline void store(uint8_t *bytes, size_t count, uint64_t word)
{
    word = GUINT64_TO_LE(word);
    memcpy(bytes, &word, count);
}

/* While 64 codes remain, the stream has room for a whole word. */
enum { WORD_OF_ROOM = 64 };

/* Four bits are the common case, and compilers vectorise loops of a fixed length. */
enum { NIBBLE_RUN = 32 };

static inline void join_nibbles(const uint8_t *restrict codes, uint8_t *restrict bytes)
{
    for (size_t i = 0; i < NIBBLE_RUN / 2; i++)
        bytes[i] = (uint8_t)((codes[2 * i] & 15) | codes[2 * i + 1] << 4);
}

static inline void part_nibbles(const uint8_t *restrict bytes, uint8_t *restrict codes)
{
    for (size_t i = 0; i < NIBBLE_RUN / 2; i++) {
        codes[2 * i] = bytes[i] & 15;
        codes[2 * i + 1] = bytes[i] >> 4;
    }
}

void bit_stream_pack(const uint8_t *codes, size_t count, unsigned bits, uint8_t *bytes)
{
    if (bits == 8 && count > 0) {
        memcpy(bytes, codes, count);
        return;
    }
    for (; bits == 4 && count >= NIBBLE_RUN; count -= NIBBLE_RUN) {
        join_nibbles(codes, bytes);
        codes += NIBBLE_RUN;
        bytes += NIBBLE_RUN / 2;
    }
    for (; count >= WORD_OF_ROOM; count -= 8, codes += 8, bytes += bits)
        store(bytes, 8, join(load(codes, 8), bits));
    for (size_t done = 0; done < count; done += 8, bytes += bits) {
        size_t some = MIN(8, count - done);
        store(bytes, bit_stream_bytes(some, bits), join(load(codes + done, some), bits));
    }
}

void bit_stream_unpack(const uint8_t *bytes, size_t count, unsigned bits, uint8_t *codes)
{
    if (bits == 8 && count > 0) {
        memcpy(codes, bytes, count);
        return;
    }
    for (; bits == 4 && count >= NIBBLE_RUN; count -= NIBBLE_RUN) {
        part_nibbles(bytes, codes);
        codes += NIBBLE_RUN;
        bytes += NIBBLE_RUN / 2;
    }
    for (; count >= WORD_OF_ROOM; count -= 8, codes += 8, bytes += bits)
        store(codes, 8, part(load(bytes, 8), bits));
    for (size_t done = 0; done < count; done += 8, bytes += bits) {
        size_t some = MIN(8, count - done);
        store(codes + done, some, part(load(bytes, bit_stream_bytes(some, bits)), bits));
    }
}
