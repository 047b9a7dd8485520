/* Codes of 1 to 8 bits, one after another from the lowest bit of the first byte. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t bit_stream_bytes(uint64_t count, unsigned bits)
{
    return (count * bits + 7) / 8;
}

/* The last byte is padded with zeros. */
void bit_stream_pack(const uint8_t *codes, size_t count, unsigned bits, uint8_t *bytes);
void bit_stream_unpack(const uint8_t *bytes, size_t count, unsigned bits, uint8_t *codes);
