/* A 128-bit hash that tells contents apart and reveals corruption, though not forgery. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint8_t bytes[16];
} Digest;

/* XXH3, which runs at the speed of memory. */
Digest digest_of(const void *contents, size_t size);
/* Closes an MD5, in which the few bytes of a key have been gathered. */
Digest digest_finish(GChecksum *sum);
bool digest_equal(Digest one, Digest other);
